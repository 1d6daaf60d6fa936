"""Batches of matrix products, down to very many very small ones, such as one per residue pair."""

from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.compute import products

# With fewer products than this, the extra calls cost more than they save.
MIN_BATCH = 256
# Torch hands a batch to MKL only from this many multiply-adds per product.
MKL_MIN_WORK = 400
TWO_ROW_MAX_COLUMNS = 16


def batched_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` with equal leading axes. Change the result only through `in_place`."""
    if not left.is_cpu:
        return left @ right
    if torch.is_grad_enabled() and (left.requires_grad or right.requires_grad):
        return _BatchedProduct.apply(left, right)
    return _BatchedProduct.forward(left, right)


def product_like(tensor: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, transposed in memory if `tensor` is. A gradient then needs no copy."""
    if tensor.stride(-1) == 1 or tensor.stride(-2) != 1:
        return batched_product(left, right)
    return batched_product(right.mT, left.mT).mT


class _BatchedProduct(torch.autograd.Function):
    """Keeps the product and its gradients off the slow paths of the CPU's batched product."""

    generate_vmap_rule = True

    @staticmethod
    def forward(left: Tensor, right: Tensor) -> Tensor:
        if left.ndim != 3 or len(left) < MIN_BATCH:
            return left @ right
        _, inner, columns = right.shape
        if inner == 1:
            return left * right
        fits_kernel = columns <= TWO_ROW_MAX_COLUMNS and 2 * inner * columns >= MKL_MIN_WORK
        if right.stride(1) == 1 and fits_kernel and products.cpu_route() == "mkl":
            # Against a transposed matrix, MKL's kernel for two rows is up to 6x its general one.
            by_row = [(rows @ right).transpose(0, 1) for rows in left.split(2, 1)]
            return torch.cat(by_row).transpose(0, 1)
        return left @ right

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), (gradient,) = ctx.saved_tensors, gradients
        if 1 not in gradient.stride()[-2:]:
            # Left to itself, bmm would copy it matrix by matrix.
            gradient = gradient.contiguous()
        return (
            product_like(left, gradient, right.mT) if ctx.needs_input_grad[0] else None,
            product_like(right, left.mT, gradient) if ctx.needs_input_grad[1] else None,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        left, right = ctx.saved_tensors
        return tangents[0] @ right + left @ tangents[1]
