"""Matrix products, each sent down the fastest route for the hardware, with its gradients."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from biotorch_assembly.compute import kernels
from biotorch_assembly.compute.masking import zero_excluded, zero_over
from biotorch_assembly.compute.modes import is_large, is_plain, is_tracked

# With fewer elements than this in each factor, torch's own gradients are the quickest.
ROUTED_MIN_ELEMENTS = 1 << 16


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. The leading axes are equal, or `right` has none."""
    is_routed = left.is_cpu and not is_plain(left, right)
    if is_routed and is_large(max(left.numel(), right.numel()), ROUTED_MIN_ELEMENTS):
        return _routed(kernels.cpu_product, left, right)
    return left @ right


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight + bias` over the last axis of `x`, with `weight` as [in, out]."""
    if is_plain(x, weight, bias):
        return add_to_product(x @ weight, bias)
    if kernels.suits_onednn(x, weight):
        return _routed(kernels.onednn_linear, x.contiguous(), weight, bias)
    # matmul takes x as a batch of small products if even an axis of length 1 has an odd stride.
    is_packed = x.is_contiguous() and x.stride(0) * x.shape[0] == x.numel()
    return add_to_product((x if is_packed else x.flatten(0, -2).view(x.shape)) @ weight, bias)


def add_to_product(x: Tensor, other: Tensor | None) -> Tensor:
    """A matrix product is no view and its gradients do not need it, so autograd copies nothing."""
    if other is None:
        return x
    return x + other if is_plain(other) else x.add_(other)


class LastProduct(NamedTuple):
    """The product that ends a tile, left undone.

    Going forward it can be written straight into the result. The backward pass needs only its
    factors.

    With `keep` it is `linear(left, right, bias)`, zero outside `keep`, and else a `product`.
    """

    left: Tensor
    right: Tensor
    bias: Tensor | None = None
    keep: Tensor | None = None
    transposed: bool = False
    """Whether axes 1 and 2 of the result change places."""

    def compute(self) -> Tensor:
        if self.keep is None:
            return product(self.left, self.right)
        result = zero_over(linear(self.left, self.right, self.bias), self.keep)
        return result.transpose(1, 2) if self.transposed else result

    @property
    def shape(self) -> list[int]:
        shape = [*self.left.shape[:-1], self.right.shape[-1]]
        return [shape[0], shape[2], shape[1], *shape[3:]] if self.transposed else shape

    def write(self, place: Tensor) -> None:
        """`place.copy_(self.compute())` with autograd off, if possible without the copy."""
        left, right = self.left, self.right
        is_direct = place.is_contiguous() and not self.transposed and right.ndim == 2
        if not is_direct or kernels.prefers_onednn(left, right):
            place.copy_(self.compute())
        elif self.keep is None:
            torch.matmul(left, right.expand(*left.shape[:-2], -1, -1), out=place)
        else:
            add_to_product(
                torch.mm(left.flatten(0, -2), right, out=place.flatten(0, -2)), self.bias
            )
            if (masked := zero_over(place, self.keep)) is not place:
                place.copy_(masked)

    def gradients(self, gradient: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each factor that autograd tracks, with its gradient."""
        gradient = gradient.transpose(1, 2) if self.transposed else gradient
        if self.keep is not None:
            gradient = zero_excluded(gradient, self.keep).contiguous()
        needed = [x is not None and x.requires_grad for x in self[:3]]
        found = zip(self[:3], _gradients(self.left, self.right, gradient, needed), strict=True)
        return [(x, of_x) for x, of_x in found if x is not None and of_x is not None]


def _gradients(
    left: Tensor, right: Tensor, gradient: Tensor, needed: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Those that are `needed` of the two factors and a bias."""
    shape, of_left, of_right = left.shape, None, None
    if 1 not in gradient.stride()[-2:]:
        gradient = gradient.contiguous()  # Left to itself, bmm would copy it matrix by matrix.
    if right.ndim == 2 and left.stride(-1) == 1:
        left, gradient = left.flatten(0, -2), gradient.flatten(0, -2)
    if needed[0]:
        of_left = _product_like(left, gradient, right.mT.expand(*left.shape[:-2], -1, -1))
        of_left = of_left.reshape(shape)
    if needed[1] and right.ndim < left.ndim:
        of_right = torch.addbmm(right, left.mT.flatten(0, -3), gradient.flatten(0, -3), beta=0)
    elif needed[1]:
        of_right = _product_like(right, left.mT, gradient)
    return of_left, of_right, gradient.flatten(0, -2).sum(0) if needed[2] else None


def _product_like(tensor: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, transposed in memory if `tensor` is. A gradient then needs no copy."""
    if tensor.stride(-1) == 1 or tensor.stride(-2) != 1:
        return product(left, right)
    return product(right.mT, left.mT).mT


def _routed(kernel: Callable[..., Tensor], *factors: Tensor | None) -> Tensor:
    return _Product.apply(kernel, *factors) if is_tracked(*factors) else kernel(*factors)


class _Product(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(kernel: Callable[..., Tensor], *factors: Tensor | None) -> Tensor:
        # A view that a custom function returns could not be changed in place.
        return kernel(*factors).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:3])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        return None, *_gradients(left, right, gradients[0], [*needed, False])[: len(needed)]
