"""Normalisation over the last axis."""

from torch import Tensor
from torch.nn import functional


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the population variance."""
    return functional.layer_norm(x, x.shape[-1:], scale, bias, eps)


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """`x / sqrt(mean(x²) + eps)`."""
    return functional.rms_norm(x, x.shape[-1:], eps=eps)
