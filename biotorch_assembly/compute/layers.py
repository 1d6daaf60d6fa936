"""Projections and norms over the channels, and how an op hands them to a larger primitive."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from biotorch_assembly.compute.in_place import multiply_over
from biotorch_assembly.compute.masking import zero_for_backward, zero_over
from biotorch_assembly.compute.modes import is_large, is_plain, is_tracked
from biotorch_assembly.compute.products import LastProduct, linear

# On less, the calls take longer than the passes that they save.
ONE_PASS_MIN_ELEMENTS = 1 << 16


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """`x / sqrt(mean(x²) + eps)`."""
    if (
        not x.is_cpu
        or is_plain(x)
        or is_tracked(x)
        or not is_large(x.numel(), ONE_PASS_MIN_ELEMENTS)
    ):
        return functional.rms_norm(x, x.shape[-1:], eps=eps)
    # In half the passes of torch's CPU code.
    squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square()
    return x * squares.div_(x.shape[-1]).add_(eps).rsqrt_()


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the population variance."""
    # Torch's kernel gets derivatives of a forward derivative wrong, and one channel's gradient,
    # which is 0, as noise.
    if x.shape[-1] == 1 or is_plain(x, scale, bias):
        return rms_norm(x - x.mean(-1, keepdim=True), eps) * scale + bias
    return functional.layer_norm(x, x.shape[-1:], scale, bias, eps)


class Normalised(NamedTuple):
    """`layer_norm(x)` where `real`, and 0 elsewhere. A primitive computes it a tile at a time."""

    x: Tensor
    real: Tensor
    scale: Tensor
    bias: Tensor
    eps: float

    def compute(self) -> Tensor:
        x = layer_norm(zero_for_backward(self.x, self.real), self.scale, self.bias, self.eps)
        return zero_over(x, self.real)


class Linear(NamedTuple):
    """`x·weight + bias`. A weight [C,H,D] and a bias [H,D] give H·D channels, head by head."""

    weight: Tensor
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.flatten(1), None if self.bias is None else self.bias.flatten())

    def by_head(self, x: Tensor) -> Tensor:
        """As [..., H, D]."""
        return self(x).unflatten(-1, self.weight.shape[1:])

    def gating(self, x: Tensor, values: Tensor) -> Tensor:
        """`sigmoid(self(x)) · values`, where `values` may keep an axis of heads."""
        return multiply_over(self(x).sigmoid_().view(values.shape), values)

    def swiglu(self, x: Tensor, gate: Linear) -> Tensor:
        """`silu(gate(x)) · self(x)`."""
        return multiply_over(self(x), functional.silu(gate(x), inplace=not torch.is_grad_enabled()))

    def last(self, x: Tensor, keep: Tensor) -> LastProduct:
        """As the end of a tile, and zero outside `keep`."""
        return LastProduct(x, self.weight, self.bias, keep)
