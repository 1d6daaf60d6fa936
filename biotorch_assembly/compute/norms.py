"""Normalisation over the channels."""

import torch
from torch import Tensor
from torch.nn import functional


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the population variance."""
    return functional.layer_norm(x, x.shape[-1:], scale, bias, eps)


def standardised_columns(x: Tensor, eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps)` over the first axis, which spares a transpose."""
    centred = x - x.mean(0)
    scale = (centred.square().mean(0) + eps).rsqrt()
    return centred * scale if torch.is_grad_enabled() else centred.mul_(scale)


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """`x / sqrt(mean(x²) + eps)`."""
    return functional.rms_norm(x, x.shape[-1:], eps=eps)
