"""Seeded floats, masks, indices and memory layouts."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Generator, Tensor

from biotorch_assembly.ops.declare.signature import Spec

Masks = Literal["full", "empty", "ragged", "sparse", "padded", "single", "item", "all but one"]
Indices = Literal["scattered", "ordered", "distinct", "repeated", "outside", "far"]
BoundConfig = Literal["transposed", "sliced", "expanded", "mixed"]

DENSITY = {"empty": 0.0, "single": 0.0, "sparse": 0.35, "ragged": 0.85}
# An index this far away comes back into range if it is cast to int32.
FAR = 2**32


def floats(name: str, spec: Spec, shape: Sequence[int], seeded: Generator) -> Tensor:
    """Values near 1 that float32 holds exactly. A projection keeps its input's magnitude."""
    normal = torch.randn(shape, generator=seeded, dtype=torch.float32)
    if spec.argument == "parameters" and len(shape) > 1 and not name.startswith("b_"):
        normal /= math.sqrt(shape[0])
    return normal.double()


def mask(kind: Masks, terms: Sequence[str], shape: Sequence[int], seeded: Generator) -> Tensor:
    def position(length: int) -> int:
        return int(torch.randint(length, (), generator=seeded))

    keep = torch.rand(shape, generator=seeded, dtype=torch.float32) < DENSITY.get(kind, 1)
    item = keep[position(len(keep))] if keep.ndim > 1 else keep
    if kind in ("single", "all but one"):
        keep.view(-1)[position(keep.numel())] = kind == "single" or keep.numel() == 1
    elif kind == "item":
        item.fill_(False)
    elif kind == "padded":
        for dim, length in enumerate(item.shape):
            item.narrow(dim, length - length // 3, length // 3).fill_(False)
    elif kind == "ragged" and item.ndim:
        # Chance would rarely give a pair without templates, an empty row or a padded residue.
        for dim in range(item.ndim if item.ndim > 1 else 0):
            line = [slice(None) if d == dim else position(n) for d, n in enumerate(item.shape)]
            if item.shape[dim] < item.numel():
                item[*line] = False
        if shape[-1] > 2:
            gap = position(shape[-1])
            for dim in range(-item.ndim, 0):
                if terms[dim] == terms[-1]:
                    item.select(dim, gap).fill_(False)
    return keep


def index(
    kind: Indices, shape: Sequence[int], bound: int, seeded: Generator, *, slots: bool
) -> Tensor:
    """Values below `bound`, unless `kind` says otherwise. `slots` are a row for each target."""
    values = torch.randint(bound, shape, generator=seeded)
    chance = torch.rand(shape, generator=seeded, dtype=torch.float32)
    if kind == "ordered" and slots:
        window = torch.arange(shape[-2])[:, None] + torch.arange(shape[-1]) - shape[-1] // 2
        return window.expand(shape).contiguous()
    if kind == "ordered":
        return values.sort().values
    if kind == "distinct" and slots:
        order = torch.rand(*shape[:-1], max(bound + 2, shape[-1]), generator=seeded).argsort()
        return order[..., : shape[-1]] - 1  # From -1 to `bound`, so that some are excluded.
    if kind == "repeated":
        return values.where(chance < 0.4, values[..., :1])
    if kind in ("outside", "far"):
        step = FAR if kind == "far" else bound
        choices: list[Tensor | int] = [values - step, values + step, -1, bound]
        for number, outside in enumerate(choices):
            values = values.where((chance * 16).long() != number, outside)
    elif kind == "scattered":
        values.view(-1)[-1] = bound - 1
    return values


def strides(layout: BoundConfig, shape: Sequence[int], seeded: Generator) -> tuple[int, ...]:
    if layout == "mixed":
        layout = ("transposed", "sliced", "expanded")[int(torch.randint(3, (), generator=seeded))]
    if layout == "transposed":
        return torch.empty(shape[::-1], device="meta").stride()[::-1]
    if layout == "sliced":
        return tuple(2 * s for s in torch.empty([n + 1 for n in shape], device="meta").stride())
    x = torch.empty(shape, device="meta")
    dim = int(torch.randint(max(x.ndim, 1), (), generator=seeded))
    return tuple(stride * (d != dim) for d, stride in enumerate(x.stride()))


def laid_out(x: Tensor, strides: Sequence[int] | None) -> Tensor:
    """A copy of `x`, with these strides and an offset. A stride of 0 repeats the first slice."""
    if strides is None:
        return x.clone(memory_format=torch.contiguous_format)
    extent = sum((length - 1) * stride for length, stride in zip(x.shape, strides, strict=True))
    copy = x.new_zeros(extent + 2).as_strided(x.shape, strides, 1)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    copy[distinct] = x[distinct]
    return copy
