"""Matrix products, each sent down the fastest route for the hardware, with its gradients."""

from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.compute import kernels
from biotorch_assembly.compute.in_place import add_to_product
from biotorch_assembly.compute.modes import is_tracked, is_transformed

# With fewer elements than this in each factor, torch's own gradients are the quickest.
ROUTED_MIN_ELEMENTS = 1 << 16


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. The leading axes are equal, or `right` has none."""
    is_small = max(left.numel(), right.numel()) < ROUTED_MIN_ELEMENTS
    if is_small or not left.is_cpu or is_transformed(left, right):
        return left @ right
    return (_Product.apply if is_tracked(left, right) else kernels.cpu_product)(left, right)


def left_gradient(left: Tensor, right: Tensor, gradient: Tensor) -> Tensor:
    return _product_like(left, gradient, right.mT.expand(*left.shape[:-2], -1, -1))


def right_gradient(left: Tensor, right: Tensor, gradient: Tensor) -> Tensor:
    if right.ndim < left.ndim:
        return torch.addbmm(right, left.mT.flatten(0, -3), gradient.flatten(0, -3), beta=0)
    return _product_like(right, left.mT, gradient)


def _product_like(tensor: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, transposed in memory if `tensor` is. A gradient then needs no copy."""
    if tensor.stride(-1) == 1 or tensor.stride(-2) != 1:
        return product(left, right)
    return product(right.mT, left.mT).mT


def product_into(destination: Tensor, left: Tensor, right: Tensor) -> None:
    # A tile's product may replace one of its factors.
    memory = destination.untyped_storage().data_ptr()
    is_apart = all(x.untyped_storage().data_ptr() != memory for x in (left, right))
    if is_apart and destination.is_contiguous() and not kernels.prefers_onednn(left, right):
        torch.matmul(left, right.expand(*left.shape[:-2], -1, -1), out=destination)
    else:
        destination.copy_(product(left, right))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight + bias` over the last axis of `x`, with `weight` as [in, out]."""
    if not kernels.prefers_onednn(x, weight):
        # matmul takes x as a batch of small products if even an axis of length 1 has an odd stride.
        is_packed = x.is_contiguous() and x.stride(0) * x.shape[0] == x.numel()
        return add_to_product((x if is_packed else x.flatten(0, -2).view(x.shape)) @ weight, bias)
    factors = x, weight, bias
    if is_tracked(*factors) or is_transformed(*factors) or not kernels.suits_onednn(x, weight):
        return add_to_product(product(x.flatten(0, -2), weight), bias).view(*x.shape[:-1], -1)
    return kernels.onednn_linear(x, weight, bias)


def linear_channels_first(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` as [out, ...], for a few outputs. With many, MKL on AMD is slow at it."""
    left, right = weight.T.contiguous(), x.reshape(-1, x.shape[-1]).T
    columns = product(left, right) if kernels.prefers_onednn(left, right) else left @ right
    return columns.view(-1, *x.shape[:-1])


def linear_into(destination: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if destination.is_contiguous() and not kernels.suits_onednn(x, weight):
        add_to_product(torch.mm(x.flatten(0, -2), weight, out=destination.flatten(0, -2)), bias)
    elif bias is None:
        destination.copy_(linear(x, weight))
    else:
        torch.add(linear(x, weight), bias, out=destination)


class _Product(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(left: Tensor, right: Tensor) -> Tensor:
        # A view that a custom function returns could not be changed in place.
        return kernels.cpu_product(left, right).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), (gradient,) = ctx.saved_tensors, gradients
        if 1 not in gradient.stride()[-2:]:
            # Left to itself, bmm would copy it matrix by matrix.
            gradient = gradient.contiguous()
        return (
            left_gradient(left, right, gradient) if ctx.needs_input_grad[0] else None,
            right_gradient(left, right, gradient) if ctx.needs_input_grad[1] else None,
        )
