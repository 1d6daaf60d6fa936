"""Matrix products, each sent down the fastest route for the hardware."""

from functools import cache
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

# Below this many multiply-adds, setting up a oneDNN primitive costs more than it saves.
ONEDNN_MIN_WORK = 1 << 22
# MKL is slow to read a transposed matrix of up to this many columns.
NARROW_COLUMNS = 64


@cache
def cpu_route() -> Literal["onednn", "mkl", "plain"]:
    """MKL has its best kernels only on Intel CPUs. On AMD with AVX-512, oneDNN is twice as fast."""
    if "AMD" not in torch.cpu.get_capabilities().get("cpu_name", ""):
        return "mkl" if torch.backends.mkl.is_available() else "plain"
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "onednn" if wide and torch.backends.mkldnn.is_available() else "plain"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight + bias` over the last axis of `x`, with `weight` as [in, out]."""
    if _takes_onednn(x, weight):
        return _as_convolution(x.flatten(0, -2), weight, bias).view(*x.shape[:-1], -1)
    # matmul would take a strided x as a batch of small products.
    product = (x if x.is_contiguous() else x.flatten(0, -2).view(x.shape)) @ weight
    return product if bias is None else product.add_(bias)


def linear_channels_first(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` with the result as [out, ...], which saves a transpose before a batched product."""
    rows = x.reshape(-1, x.shape[-1])
    if _takes_onednn(rows, weight):
        # With the roles swapped, oneDNN does the transposing itself.
        product = _as_convolution(weight.T, rows.T, None)
    else:
        narrow = weight.shape[1] <= NARROW_COLUMNS
        product = (weight.T.contiguous() if narrow else weight.T) @ rows.T
    product = product if bias is None else product.add_(bias[:, None])
    return product.view(-1, *x.shape[:-1])


def linear_into(destination: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    rows = x.flatten(0, -2)
    if _takes_onednn(rows, weight) or not destination.is_contiguous():
        destination.copy_(linear(x, weight, bias))
    else:
        destination.flatten(0, -2).addmm_(rows, weight, beta=0)
        if bias is not None:
            destination.add_(bias)


def summed_outer_products(x: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of `linear`'s weight: `xᵀ @ gradient` over all leading axes."""
    rows, gradient = x.flatten(0, -2), gradient.flatten(0, -2)
    if not _takes_onednn(rows, gradient):
        return rows.T @ gradient
    shape = gradient.shape[1], rows.shape[1], 1, 1
    return conv2d_weight(_image(rows), shape, _image(gradient), dilation=2).flatten(1).T


def _takes_onednn(rows: Tensor, weight: Tensor) -> bool:
    return (
        cpu_route() == "onednn"
        and rows.is_cpu
        and rows.dtype == torch.float32
        and rows.stride(-1) == 1  # Transposing them first would cost all that oneDNN gains.
        and rows.numel() * weight.shape[1] >= ONEDNN_MIN_WORK
    )


def _image(rows: Tensor) -> Tensor:
    return rows.contiguous()[None, :, None, :].permute(0, 3, 1, 2)


def _as_convolution(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 1x1 convolution on channels-last data is torch's public, differentiable way to oneDNN."""
    kernel = weight.T.contiguous()[:, :, None, None]
    # Dilation changes nothing for a 1x1 kernel, but keeps one thread off torch's slow path.
    result = functional.conv2d(
        _image(rows), kernel, None if bias is None else bias.contiguous(), dilation=2
    )
    return result.permute(0, 2, 3, 1).reshape(len(rows), -1)
