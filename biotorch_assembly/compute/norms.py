"""Normalisation over the channels."""

from torch import Tensor
from torch.nn import functional

from biotorch_assembly.compute.modes import is_plain


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the population variance."""
    # Torch's kernel gets derivatives of a forward derivative wrong, and one channel's gradient,
    # which is 0, as noise.
    if x.shape[-1] == 1 or is_plain(x, scale, bias):
        return rms_norm(x - x.mean(-1, keepdim=True), eps) * scale + bias
    return functional.layer_norm(x, x.shape[-1:], scale, bias, eps)


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """`x / sqrt(mean(x²) + eps)`."""
    return functional.rms_norm(x, x.shape[-1:], eps=eps)
