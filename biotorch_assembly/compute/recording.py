"""Whether derivatives are being taken, which rules out some kernels."""

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap


def has_tangent(x: Tensor) -> bool:
    return unpack_dual(x).tangent is not None


def is_transformed(x: Tensor) -> bool:
    """Whether `torch.func` has wrapped it. It then does not tell whether autograd tracks it."""
    return debug_unwrap(x) is not x


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether a derivative may be taken through any of them, in either mode."""
    records = torch.is_grad_enabled()
    return any(
        (records and x.requires_grad) or is_transformed(x) or has_tangent(x)
        for x in tensors
        if x is not None
    )
