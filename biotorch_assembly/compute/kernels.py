"""Which of the CPU's kernels computes a matrix product. Autograd does not see these functions."""

from functools import cache
from typing import Literal

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from biotorch_assembly.compute.modes import is_large

# Below this many multiply-adds, setting up a oneDNN primitive costs more than it saves.
ONEDNN_MIN_WORK = 1 << 22
# A column-major left factor must be transposed first, which only this many columns pay for.
TRANSPOSING_MIN_COLUMNS = 256
# In a batch, thinner products than this are not worth a call and a copy each.
BATCHED_MIN_WIDTH = 64
# For the gradient of a narrower weight, MKL is the faster.
KERNEL_GRADIENT_MIN_WIDTH = 128
# With fewer small products than this in a batch, the extra calls cost more than they save.
MIN_BATCH = 256
# Torch hands a batch to MKL only from this many multiply-adds per product.
MKL_MIN_WORK = 400
TWO_ROW_MAX_COLUMNS = 16


@cache
def cpu_route() -> Literal["onednn", "mkl", "plain"]:
    """MKL has its best kernels only on Intel CPUs. On AMD with AVX-512, oneDNN is twice as fast."""
    if "AMD" not in torch.cpu.get_capabilities().get("cpu_name", ""):
        return "mkl" if torch.backends.mkl.is_available() else "plain"
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "onednn" if wide and torch.backends.mkldnn.is_available() else "plain"


def prefers_onednn(rows: Tensor, right: Tensor) -> bool:
    """Whether oneDNN is the faster library for `rows @ right`, whatever their layout."""
    return (
        cpu_route() == "onednn"
        and _is_worth_onednn(rows, right)
        and rows.is_cpu
        and rows.dtype == torch.float32
        and bool(torch.backends.mkldnn.enabled)
    )


def _is_worth_onednn(rows: Tensor, right: Tensor) -> bool:
    work, products = rows.numel() * right.shape[-1], right.shape[:-2].numel()
    if products == 1:
        return is_large(work, ONEDNN_MIN_WORK)
    is_thick = is_large(min(rows.shape[-2], *right.shape[-2:]), BATCHED_MIN_WIDTH)
    return is_thick and is_large(work, 2 * products * ONEDNN_MIN_WORK)


def suits_onednn(rows: Tensor, right: Tensor) -> bool:
    return prefers_onednn(rows, right) and (
        rows.stride(-1) == 1 or right.shape[-1] >= TRANSPOSING_MIN_COLUMNS
    )


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The operator that torch's own compiler calls. Its fused ReLU would turn NaN into 0."""
    bias = None if bias is None else bias.contiguous()
    x = x[None].contiguous()[0]  # Torch would transpose a matrix on one thread.
    return torch.ops.mkldnn._linear_pointwise(x, _dense(weight).T, bias, "none", [], "")


def cpu_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. The leading axes are equal, or `right` has none."""
    if right.ndim < left.ndim:
        batch = *left.shape[:-2], -1, -1
        if left.stride(-1) != 1 and prefers_onednn(left, right.expand(batch)):
            return cpu_product(right.T.contiguous().expand(batch), left.mT).mT
        right = right.expand(batch)
    if suits_onednn(left, right):
        if left.ndim == 2:
            return onednn_linear(left, right)
        each = list(map(onednn_linear, left.flatten(0, -3), right.flatten(0, -3), strict=True))
        return (torch.stack(each) if each[1:] else each[0]).view(*left.shape[:-1], -1)
    is_long_sum = left.ndim == 2 and left.shape[1] >= 4 * len(left)
    if (
        is_long_sum
        and is_large(min(len(left), right.shape[1]), KERNEL_GRADIENT_MIN_WIDTH)
        and prefers_onednn(left, right)
    ):
        return _as_kernel_gradient(left, right)
    if left.ndim == 3 and is_large(len(left), MIN_BATCH):
        return _many_small(left, right)
    return left @ right


def _dense(matrix: Tensor) -> Tensor:
    """With gaps between its rows or columns, oneDNN takes a matrix to code 1000x slower."""
    if matrix.stride(0) < matrix.stride(1):
        return matrix.T.ravel().view(matrix.T.shape).T
    return matrix.ravel().view(matrix.shape)


def _as_kernel_gradient(left: Tensor, right: Tensor) -> Tensor:
    """A sum of many outer products is the gradient of a 1x1 convolution's kernel."""
    x, gradient = (m.contiguous()[None, :, None].permute(0, 3, 1, 2) for m in (right, left.T))
    # Dilation changes nothing for a 1x1 kernel, but keeps one thread off torch's slow path.
    shape = len(left), right.shape[1]
    return conv2d_weight(x, (*shape, 1, 1), gradient, dilation=2).reshape(shape)


def _many_small(left: Tensor, right: Tensor) -> Tensor:
    _, inner, columns = right.shape
    if inner == 1:
        return left * right
    fits_kernel = columns <= TWO_ROW_MAX_COLUMNS and is_large(2 * inner * columns, MKL_MIN_WORK)
    if right.stride(1) == 1 and fits_kernel and cpu_route() == "mkl":
        # Against a transposed matrix, MKL's kernel for two rows is up to 6x its general one.
        by_row = [(rows @ right).transpose(0, 1) for rows in left.split(2, 1)]
        return torch.cat(by_row).transpose(0, 1)
    return left @ right
