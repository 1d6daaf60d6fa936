"""The modes of torch that a call can run under, some of which rule out a kernel."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.func import debug_unwrap


def is_transformed(*tensors: Tensor | None) -> bool:
    """Whether forward mode or `torch.func` follows any of them. These get torch's plain operators.

    Such a tensor may hide that autograd tracks it, and a custom function's forward derivative
    would silently count as a constant in a second one.
    """
    if forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active():
        return False  # Asking each tensor would be a twentieth of a tiny call.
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
