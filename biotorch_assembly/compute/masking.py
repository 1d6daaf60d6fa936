"""Masking that leaves no trace of what it excludes, in values or in gradients."""

from typing import Any

import torch
from torch import Tensor

_INTEGER_OF_BYTES = {4: torch.int32, 8: torch.int64}


def keeps_all(keep: Tensor) -> bool:
    """Whether masking can be skipped. Never asked of a GPU, which would have to stop to answer."""
    return keep.is_cpu and bool(keep.view(torch.uint8).min())


def any_kept(keep: Tensor, dim: int) -> Tensor:
    """`keep.any(dim)` as a maximum of bytes, which the CPU vectorises."""
    return keep.view(torch.uint8).amax(dim).view(torch.bool)


def zero_excluded(x: Tensor, keep: Tensor) -> Tensor:
    """`x` where `keep`, which covers its leading axes, and exactly 0 elsewhere, even over NaN.

    The result may be `x` itself, so it must not be changed in place.
    """
    if keeps_all(keep):
        return x
    keep = keep[(..., *[None] * (x.ndim - keep.ndim))]
    if not x.is_cpu:
        return torch.where(keep, x, 0)
    return _ClearBits.apply(x, -keep.to(_INTEGER_OF_BYTES[x.element_size()]))


def masked_softmax(logits: Tensor, keep: Tensor, dim: int) -> Tensor:
    """Softmax over the kept entries of finite `logits`. The rest, and empty rows, get exactly 0."""
    if keeps_all(keep):
        return logits.softmax(dim)
    occupied = any_kept(keep, dim).unsqueeze(dim)
    # An empty row stays unmasked, since a row of -inf gives NaN, and is zeroed afterwards.
    penalty = logits.new_zeros(keep.shape).masked_fill_(occupied & ~keep, -torch.inf)
    weights = (logits + penalty).softmax(dim)
    return weights if keeps_all(occupied) else weights * occupied.to(weights.dtype)


class _ClearBits(torch.autograd.Function):
    """`torch.where(keep, x, 0)` as a bitwise and, which the CPU vectorises: 4x faster."""

    @staticmethod
    def forward(x: Tensor, bits: Tensor) -> Tensor:
        cleared = torch.empty_like(x)
        torch.bitwise_and(x.view(bits.dtype), bits, out=cleared.view(bits.dtype))
        return cleared

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.bits = inputs[1]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return torch.where(ctx.bits != 0, gradients[0], 0), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return torch.where(ctx.bits != 0, tangents[0], 0)
