"""The last product of a tile, left undone until it is known what is wanted of it.

Going forward it can be written straight into the result. Going backward it is not needed at all:
its gradients follow from its factors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from biotorch_assembly.compute.in_place import multiply_over
from biotorch_assembly.compute.masking import zero_excluded, zero_over
from biotorch_assembly.compute.products import (
    left_gradient,
    linear,
    linear_into,
    product,
    product_into,
    right_gradient,
)

Gradients = Iterator[tuple[Tensor, Tensor]]


class Deferred(ABC):
    @property
    @abstractmethod
    def shape(self) -> torch.Size: ...

    @property
    @abstractmethod
    def like(self) -> Tensor:
        """A tensor with the result's dtype and device."""

    @abstractmethod
    def compute(self) -> Tensor: ...

    @abstractmethod
    def write(self, destination: Tensor) -> None: ...

    @abstractmethod
    def gradients(self, gradient: Tensor) -> Gradients:
        """Each factor that autograd tracks, with its gradient."""


@dataclass(frozen=True)
class _OfTwo(Deferred):
    left: Tensor
    right: Tensor

    @property
    def like(self) -> Tensor:
        return self.left


class Product(_OfTwo):
    """`product(left, right)`."""

    @property
    def shape(self) -> torch.Size:
        return self.left.shape[:-1] + self.right.shape[-1:]

    def compute(self) -> Tensor:
        return product(self.left, self.right)

    def write(self, destination: Tensor) -> None:
        product_into(destination, self.left, self.right)

    def gradients(self, gradient: Tensor) -> Gradients:
        if self.left.requires_grad:
            yield self.left, left_gradient(self.left, self.right, gradient)
        if self.right.requires_grad:
            yield self.right, right_gradient(self.left, self.right, gradient)


@dataclass(frozen=True)
class Projection(Product):
    """`linear(left, right, bias)`, and zero outside `keep`."""

    bias: Tensor | None = None
    keep: Tensor | None = None

    def compute(self) -> Tensor:
        return _masked(linear(self.left, self.right, self.bias), self.keep)

    def write(self, destination: Tensor) -> None:
        linear_into(destination, self.left, self.right, self.bias)
        _mask_in_place(destination, self.keep)

    def gradients(self, gradient: Tensor) -> Gradients:
        if self.keep is not None:
            gradient = zero_excluded(gradient, self.keep)
        gradient = gradient.contiguous()
        if self.left.requires_grad:
            yield self.left, linear(gradient, self.right.T)
        if self.right.requires_grad:
            yield self.right, product(self.left.flatten(0, -2).T, gradient.flatten(0, -2))
        if self.bias is not None and self.bias.requires_grad:
            yield self.bias, gradient.flatten(0, -2).sum(0)


@dataclass(frozen=True)
class Gated(_OfTwo):
    """`left * right` of two temporaries of one shape, and zero outside `keep`."""

    keep: Tensor

    @property
    def shape(self) -> torch.Size:
        return self.left.shape

    def compute(self) -> Tensor:
        return zero_over(multiply_over(self.left, self.right), self.keep)

    def write(self, destination: Tensor) -> None:
        _mask_in_place(torch.mul(self.left, self.right, out=destination), self.keep)

    def gradients(self, gradient: Tensor) -> Gradients:
        gradient = zero_excluded(gradient, self.keep)
        for factor, other in ((self.left, self.right), (self.right, self.left)):
            if factor.requires_grad:
                yield factor, gradient * other


@dataclass(frozen=True)
class Transposed(Deferred):
    """Another deferred result, with two axes swapped."""

    inner: Deferred
    dims: tuple[int, int]

    @property
    def like(self) -> Tensor:
        return self.inner.like

    @property
    def shape(self) -> torch.Size:
        shape, (first, second) = list(self.inner.shape), self.dims
        shape[first], shape[second] = shape[second], shape[first]
        return torch.Size(shape)

    def compute(self) -> Tensor:
        return self.inner.compute().transpose(*self.dims)

    def write(self, destination: Tensor) -> None:
        self.inner.write(destination.transpose(*self.dims))

    def gradients(self, gradient: Tensor) -> Gradients:
        return self.inner.gradients(gradient.transpose(*self.dims).contiguous())


Piece = Tensor | Deferred


def computed(piece: Piece) -> Tensor:
    return piece if isinstance(piece, Tensor) else piece.compute()


def _masked(x: Tensor, keep: Tensor | None) -> Tensor:
    return x if keep is None else zero_over(x, keep)


def _mask_in_place(x: Tensor, keep: Tensor | None) -> None:
    if (masked := _masked(x, keep)) is not x:
        x.copy_(masked)
