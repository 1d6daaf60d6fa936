"""The last product of a tile, left undone until it is known what is wanted of it.

Going forward it can be written straight into the result. Going backward it is not needed at all:
its gradients follow from its factors.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from biotorch_assembly.compute.batched import product_like
from biotorch_assembly.compute.masking import zero_excluded, zero_over
from biotorch_assembly.compute.products import (
    linear,
    linear_channels_first,
    linear_into,
    summed_outer_products,
)

Gradients = Iterator[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Deferred:
    """`left @ right`, with equal leading axes."""

    left: Tensor
    right: Tensor

    @property
    def shape(self) -> torch.Size:
        return self.left.shape[:-1] + self.right.shape[-1:]

    def compute(self) -> Tensor:
        return self.left @ self.right

    def write(self, destination: Tensor) -> None:
        destination.copy_(self.compute())

    def gradients(self, gradient: Tensor) -> Gradients:
        """Each factor that autograd tracks, with its gradient laid out as the factor is."""
        if self.left.requires_grad:
            yield self.left, product_like(self.left, gradient, self.right.mT)
        if self.right.requires_grad:
            yield self.right, product_like(self.right, self.left.mT, gradient)


@dataclass(frozen=True)
class Projection(Deferred):
    """`linear(left, right, bias)`, and zero outside `keep`."""

    bias: Tensor | None = None
    keep: Tensor | None = None

    def compute(self) -> Tensor:
        return self._masked(linear(self.left, self.right, self.bias))

    def write(self, destination: Tensor) -> None:
        linear_into(destination, self.left, self.right, self.bias)
        if (masked := self._masked(destination)) is not destination:
            destination.copy_(masked)

    def gradients(self, gradient: Tensor) -> Gradients:
        if self.keep is not None:
            gradient = zero_excluded(gradient, self.keep)
        gradient = gradient.contiguous()
        if self.left.requires_grad and self.left.stride(-1) == 1:
            yield self.left, linear(gradient, self.right.T)
        elif self.left.requires_grad:
            yield self.left, linear_channels_first(gradient, self.right.T).movedim(0, -1)
        if self.right.requires_grad:
            yield self.right, summed_outer_products(self.left, gradient)
        if self.bias is not None and self.bias.requires_grad:
            yield self.bias, gradient.flatten(0, -2).sum(0)

    def _masked(self, x: Tensor) -> Tensor:
        return x if self.keep is None else zero_over(x, self.keep)
