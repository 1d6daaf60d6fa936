"""Normalisation over the channels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from biotorch_assembly.compute.in_place import multiply_over
from biotorch_assembly.compute.modes import is_large, is_plain, is_tracked

# On less, the calls take longer than the passes that they save.
FEWER_PASSES_MIN_ELEMENTS = 1 << 16


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the population variance."""
    # Torch's kernel gets derivatives of a forward derivative wrong, and one channel's gradient,
    # which is 0, as noise.
    if x.shape[-1] == 1 or is_plain(x, scale, bias):
        return rms_norm(x - x.mean(-1, keepdim=True), eps) * scale + bias
    return functional.layer_norm(x, x.shape[-1:], scale, bias, eps)


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """`x / sqrt(mean(x²) + eps)`."""
    if not x.is_cpu or is_plain(x) or not is_large(x.numel(), FEWER_PASSES_MIN_ELEMENTS):
        return functional.rms_norm(x, x.shape[-1:], eps=eps)
    return (_RmsNorm.apply if is_tracked(x) else _RmsNorm.forward)(x, eps)[0]


class _RmsNorm(torch.autograd.Function):
    """The normalised `x` and the factor that made it, in half the passes of torch's CPU code."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square()
        factor = squares.div_(x.shape[-1]).add_(eps).rsqrt_()
        return x * factor, factor

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*output)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (normed, factor), (of_normed, of_factor) = ctx.saved_tensors, gradients
        along = (of_normed * normed).sum(-1, keepdim=True) + of_factor * factor
        across = torch.addcmul(of_normed, normed, along, value=-1 / normed.shape[-1])
        return multiply_over(across, factor), None
