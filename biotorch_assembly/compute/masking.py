"""Masking that leaves no trace of what it excludes, in values or in gradients."""

import math
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.compute.modes import is_large, is_plain, is_tracked

_INTEGER_OF_BYTES = {4: torch.int32, 8: torch.int64}
# On less, calling a custom function takes longer than it saves.
CLEARED_BITS_MIN_ELEMENTS = 1 << 17


def is_readable(x: Tensor) -> bool:
    """Whether Python may branch on its values. A GPU would have to stop to tell them."""
    return x.is_cpu and not is_plain(x)


def keeps_all(keep: Tensor) -> bool:
    """Whether masking is known to change nothing, and so can be skipped."""
    return is_readable(keep) and bool(keep.view(torch.uint8).min())


def any_kept(keep: Tensor, *dims: int) -> Tensor:
    """`keep.any(dims)` as a maximum of bytes, which the CPU vectorises."""
    return keep.any(dims) if is_plain(keep) else keep.view(torch.uint8).amax(dims).view(torch.bool)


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


def real_entries(x: Tensor, mask: Tensor | None, pair_mask: Tensor | None) -> Tensor:
    """For an MSA or a single `x`: what `mask` keeps of the residues that are not padding."""
    real = x.new_ones(x.shape[:-1], dtype=torch.bool) if mask is None else mask
    if pair_mask is None or keeps_all(pair_mask):
        return real
    residues = real_residues(pair_mask)
    return real & (residues[:, None] if real.ndim == 3 else residues)


def zero_excluded(x: Tensor, keep: Tensor) -> Tensor:
    """`x` where `keep`, which covers its leading axes, and exactly 0 elsewhere, even over NaN.

    The result may be `x` itself, so it must not be changed in place.
    """
    if keeps_all(keep):
        return x
    if x.is_cpu and not is_plain(x, keep) and is_large(x.numel(), CLEARED_BITS_MIN_ELEMENTS):
        return (_ClearBits.apply if is_tracked(x) else _ClearBits.forward)(x, _bits(keep, x))
    return torch.where(_spread(keep, x), x, 0)


def zero_over(x: Tensor, keep: Tensor) -> Tensor:
    """`zero_excluded` for a temporary, which it reuses if it can."""
    if not x.is_cpu or torch.is_grad_enabled() or is_plain(x, keep):
        return zero_excluded(x, keep)
    if not keeps_all(keep):
        bits = _bits(keep, x)
        x.view(bits.dtype).bitwise_and_(bits)
    return x


def zero_for_backward(x: Tensor, keep: Tensor) -> Tensor:
    """`zero_excluded` before work on single positions whose results will be zeroed anyway.

    Going forward, NaN stays in its position. Only a weight's gradient sums over positions.
    """
    return zero_excluded(x, keep) if torch.is_grad_enabled() or is_plain() else x


def _spread(keep: Tensor, x: Tensor) -> Tensor:
    return keep.view(*keep.shape, *[1] * (x.ndim - keep.ndim))


def _bits(keep: Tensor, x: Tensor) -> Tensor:
    return _spread(keep, x).to(_INTEGER_OF_BYTES[x.element_size()]).neg_()


def logit_penalty(keep: Tensor, like: Tensor) -> Tensor:
    """0 where `keep` and -inf elsewhere."""
    return torch.where(keep, like.new_zeros(()), -math.inf)


def masked_softmax(logits: Tensor, keep: Tensor, dim: int) -> Tensor:
    """Softmax over the kept entries of finite `logits`. The rest, and empty rows, get exactly 0."""
    if keeps_all(keep):
        return logits.softmax(dim)
    occupied = any_kept(keep, dim).unsqueeze(dim)
    # An empty row stays unmasked, since a row of -inf gives NaN, and is zeroed afterwards.
    weights = (logits + logit_penalty(keep | ~occupied, logits)).softmax(dim)
    return weights if keeps_all(occupied) else weights * occupied.to(weights.dtype)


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
        if torch.is_grad_enabled() or is_plain(gradients[0]):
            return torch.where(ctx.bits != 0, gradients[0], 0), None
        return _ClearBits.forward(gradients[0], ctx.bits), None
