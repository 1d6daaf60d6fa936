"""Very many products of very small matrices, such as one per residue pair."""

from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.compute import products

# With fewer products than this, the extra calls cost more than they save.
MIN_BATCH = 256
# Torch hands a batch to MKL only from this many multiply-adds per product.
MKL_MIN_WORK = 400
TWO_ROW_MAX_COLUMNS = 16


def small_products(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for [P,M,K] and [P,K,N]. The result must not be changed in place."""
    if left.is_cpu and len(left) >= MIN_BATCH:
        return _SmallProducts.apply(left, right)
    return left @ right


class _SmallProducts(torch.autograd.Function):
    """Keeps the product and its gradients off the slow paths of the CPU's batched product."""

    generate_vmap_rule = True

    @staticmethod
    def forward(left: Tensor, right: Tensor) -> Tensor:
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
        left, right = ctx.saved_tensors
        # Left to itself, bmm would copy a permuted gradient matrix by matrix.
        gradient = gradients[0].contiguous()
        return (
            small_products(gradient, right.mT) if ctx.needs_input_grad[0] else None,
            small_products(left.mT, gradient) if ctx.needs_input_grad[1] else None,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        left, right = ctx.saved_tensors
        return tangents[0] @ right + left @ tangents[1]
