"""Normalisation over the channels."""

import torch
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
    if not x.is_cpu or torch.is_grad_enabled():
        return functional.rms_norm(x, x.shape[-1:], eps=eps)
    # On a CPU, torch's own writes the squares out.
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return x * (length * length).div_(x.shape[-1]).add_(eps).rsqrt_()
