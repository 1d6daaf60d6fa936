"""Masking that leaves no trace of what it excludes, in values or in gradients."""

from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.compute.modes import is_tracked, is_transformed

_INTEGER_OF_BYTES = {4: torch.int32, 8: torch.int64}
# On less, calling a custom function takes longer than it saves.
CLEARED_BITS_MIN_ELEMENTS = 1 << 17
# The floats in the CPU's widest vector.
VECTOR_LENGTH = 16


def keeps_all(keep: Tensor) -> bool:
    """Whether masking can be skipped. Never asked of a GPU, which would have to stop to answer."""
    return keep.is_cpu and bool(keep.view(torch.uint8).min())


def any_kept(keep: Tensor, *dims: int) -> Tensor:
    """`keep.any(dims)` as a maximum of bytes, which the CPU vectorises."""
    return keep.view(torch.uint8).amax(dims).view(torch.bool)


def real_residues(pair_mask: Tensor) -> Tensor:
    """A residue is padding if its whole row and column are False."""
    return any_kept(pair_mask, -1) | any_kept(pair_mask, -2)


def real_pairs(pair_mask: Tensor) -> Tensor:
    """The pairs of two real residues.

    Any other masked pair stays live, as upstream, where it feeds triangle attention's bias.
    """
    if keeps_all(pair_mask):
        return pair_mask
    real = real_residues(pair_mask)
    return real[..., :, None] & real[..., None, :]


def zero_excluded(x: Tensor, keep: Tensor) -> Tensor:
    """`x` where `keep`, which covers its leading axes, and exactly 0 elsewhere, even over NaN.

    The result may be `x` itself, so it must not be changed in place.
    """
    if keeps_all(keep):
        return x
    if x.is_cpu and not is_transformed(x):
        if not is_tracked(x):
            return _ClearBits.forward(x, _bits(keep, x))
        if x.numel() >= CLEARED_BITS_MIN_ELEMENTS:
            return _ClearBits.apply(x, _bits(keep, x))
    return torch.where(_spread(keep, x), x, 0)


def zero_over(x: Tensor, keep: Tensor) -> Tensor:
    """`zero_excluded` for a temporary, which it reuses if it can."""
    if not x.is_cpu or torch.is_grad_enabled() or is_transformed(x):
        return zero_excluded(x, keep)
    if not keeps_all(keep):
        bits = _bits(keep, x)
        x.view(bits.dtype).bitwise_and_(bits)
    return x


def zero_for_backward(x: Tensor, keep: Tensor) -> Tensor:
    """`zero_excluded` before work on single positions whose results will be zeroed anyway.

    Going forward, NaN stays in its position. Only a weight's gradient sums over positions.
    """
    return zero_excluded(x, keep) if torch.is_grad_enabled() else x


def _spread(keep: Tensor, x: Tensor) -> Tensor:
    return keep.view(*keep.shape, *[1] * (x.ndim - keep.ndim))


def _bits(keep: Tensor, x: Tensor) -> Tensor:
    return _spread(keep, x).to(_INTEGER_OF_BYTES[x.element_size()]).neg_()


def logit_penalty(keep: Tensor, dtype: torch.dtype) -> Tensor:
    """0 where `keep` and -inf elsewhere, as 1 - 1/keep: a masked fill is not vectorised."""
    return keep.view(torch.uint8).to(dtype).reciprocal_().neg_().add_(1)


def masked_softmax(logits: Tensor, keep: Tensor, dim: int) -> Tensor:
    """Softmax over the kept entries of finite `logits`. The rest, and empty rows, get exactly 0."""
    if keeps_all(keep):
        return logits.softmax(dim)
    occupied = any_kept(keep, dim).unsqueeze(dim)
    # An empty row stays unmasked, since a row of -inf gives NaN, and is zeroed afterwards.
    weights = (logits + logit_penalty(keep | ~occupied, logits.dtype)).softmax(dim)
    return weights if keeps_all(occupied) else weights * occupied.to(weights.dtype)


def last_softmax(logits: Tensor, keep: Tensor) -> Tensor:
    """A contiguous `masked_softmax` over the last axis. One too short for a vector goes first."""
    dim = -1 if logits.shape[-1] >= VECTOR_LENGTH else 0
    weights = masked_softmax(logits.movedim(-1, dim), keep.movedim(-1, dim), dim)
    return weights.movedim(dim, -1).contiguous()


class _ClearBits(torch.autograd.Function):
    """`torch.where(keep, x, 0)` as a bitwise and, which the CPU vectorises: 4x faster."""

    generate_vmap_rule = True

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
        if torch.is_grad_enabled() or is_transformed(gradients[0]):
            return torch.where(ctx.bits != 0, gradients[0], 0), None
        return _ClearBits.forward(gradients[0], ctx.bits), None
