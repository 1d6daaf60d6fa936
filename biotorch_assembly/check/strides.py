"""Tensors with unusual memory layouts."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Generator, Tensor

Layout = Literal["transposed", "sliced", "expanded", "mixed"]


def strides_for(layout: Layout, shape: Sequence[int], seeded: Generator) -> tuple[int, ...]:
    if layout == "mixed":
        layout = ("transposed", "sliced", "expanded")[int(torch.randint(3, (), generator=seeded))]
    if layout == "transposed":
        return torch.empty(shape[::-1], device="meta").stride()[::-1]
    if layout == "sliced":
        return tuple(2 * s for s in torch.empty([n + 1 for n in shape], device="meta").stride())
    x = torch.empty(shape, device="meta")
    dim = int(torch.randint(max(x.ndim, 1), (), generator=seeded))
    return tuple(0 if d == dim else stride for d, stride in enumerate(x.stride()))


def laid_out(x: Tensor, strides: Sequence[int] | None) -> Tensor:
    """A copy of `x`, with these strides and an offset. A stride of 0 repeats the first slice."""
    if strides is None:
        return x.clone(memory_format=torch.contiguous_format)
    extent = sum((length - 1) * stride for length, stride in zip(x.shape, strides, strict=True))
    copy = x.new_zeros(extent + 2).as_strided(x.shape, strides, 1)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    copy[distinct] = x[distinct]
    return copy
