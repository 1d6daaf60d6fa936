"""The modes of torch that a call can run under, and the sizes from which a faster route pays."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.func import debug_unwrap

ALL_SIZES_ARE_LARGE = False
"""For tests: sends even the smallest tensors the way that large ones take."""


def is_large(amount: int, threshold: int) -> bool:
    return ALL_SIZES_ARE_LARGE or amount >= threshold


def is_plain(*tensors: Tensor | None) -> bool:
    """Whether only plain torch will do: no tiles, custom gradients or branches on values.

    That holds while torch compiles or exports, and for a tensor that forward mode or `torch.func`
    follows. Such a tensor may hide that autograd tracks it, and a custom function's forward
    derivative would silently count as a constant in a second one.
    """
    if torch.compiler.is_compiling():
        return True
    for x in tensors:
        if x is None:
            continue
        if debug_unwrap(x) is not x or forward_ad.unpack_dual(x).tangent is not None:
            return True
    return False


def is_tracked(*tensors: Tensor | None) -> bool:
    """Whether a backward pass may come through any of them."""
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Results keep the dtype of the arguments, also inside a caller's mixed-precision region."""
    if device.type == "meta" or not torch.is_autocast_enabled(device.type):
        return nullcontext()
    return torch.autocast(device.type, enabled=False)
