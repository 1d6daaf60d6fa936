"""Normalisation over the channels."""

from torch import Tensor
from torch.nn import functional

from biotorch_assembly.compute.in_place import multiply_over


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the population variance."""
    return functional.layer_norm(x, x.shape[-1:], scale, bias, eps)


def standardised_columns(x: Tensor, eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps)` over the first axis, which spares a transpose."""
    centred = x - x.mean(0)
    return multiply_over(centred, ((centred * centred).mean(0) + eps).rsqrt())


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """`x / sqrt(mean(x²) + eps)`."""
    return functional.rms_norm(x, x.shape[-1:], eps=eps)
