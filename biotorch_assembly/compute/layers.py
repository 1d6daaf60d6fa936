"""Projections and norms in the form in which an op hands them to a primitive."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from biotorch_assembly.compute.masking import zero_for_backward, zero_over
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.compute.products import LastProduct, linear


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
        return self(x).sigmoid_().view(values.shape) * values

    def swiglu(self, x: Tensor, gate: Linear) -> Tensor:
        """`silu(gate(x)) · self(x)`."""
        return self(x) * functional.silu(gate(x))

    def last(self, x: Tensor, keep: Tensor) -> LastProduct:
        """As the end of a tile, and zero outside `keep`."""
        return LastProduct(x, self.weight, self.bias, keep)
