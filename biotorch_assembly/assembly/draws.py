"""Every random tensor: those of a run, and the harder ones of `check` and the tests.

A draw is keyed by the seed and a name, so that adding a step changes no other's. Stored runs and
the example files depend on every bit of these.
"""

import math
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Literal

import torch
from torch import Generator, Tensor

from biotorch_assembly.ops.declare.axes import length_of
from biotorch_assembly.ops.declare.signature import Kind, Spec

Masks = Literal[
    "full",
    "empty",
    "ragged",
    "sparse",
    "padded",
    "single",
    "item",
    "all but one",
    "gap",
    "trailing",
]
Indices = Literal["scattered", "ordered", "distinct", "repeated", "outside", "far"]

# A random mask that a source names keeps this share of its entries.
RANDOM_MASK_KEEP = 0.9
DENSITY = {"empty": 0.0, "single": 0.0, "sparse": 0.35, "ragged": 0.85, "trailing": 0.85}
# An index this far away comes back into range if it is cast to int32.
FAR = 2**32


def generator(seed: int, name: str) -> Generator:
    """A CPU generator: the same draws serve every device."""
    digest = sha256(f"{seed}/{name}".encode()).digest()
    return Generator().manual_seed(int.from_bytes(digest[:8], "little"))


def normal(shape: Sequence[int], seeded: Generator, *, projection: bool = False) -> Tensor:
    """In float32, so that a float64 run sees the same numbers. A projection keeps magnitudes."""
    values = torch.randn(shape, generator=seeded, dtype=torch.float32, device="cpu")
    return values / math.sqrt(shape[0]) if projection else values


def random_parameter(name: str, shape: Sequence[int], seed: int) -> Tensor:
    """Scaled to keep activations near 1, and never zero: a zero projection hides every bug."""
    values = normal(shape, generator(seed, f"weights/{name}"), projection=len(shape) > 1)
    if len(shape) > 1:
        return values
    return values * 0.1 + (1 if name.endswith("scale") else 0)


def random_input(name: str, kind: Kind, shape: Sequence[int], seed: int, bound: int) -> Tensor:
    """An index is sorted, and less than `bound`."""
    values = normal(shape, generator(seed, f"inputs/{name}"))
    if kind == "float":
        return values
    uniform = torch.special.ndtr(values)
    if kind == "mask":
        return uniform < RANDOM_MASK_KEEP
    return (uniform * bound).long().clamp_(max=bound - 1).sort().values


def random_argument(
    name: str,
    spec: Spec,
    terms: Sequence[str],
    sizes: Mapping[str, int],
    seeded: Generator,
    masks: Masks,
    indices: Indices,
    labels: int,
) -> Tensor:
    """A tensor to test an op with. An index that points into no axis takes `labels` values."""
    shape = [length_of(term, sizes) for term in terms]
    if spec.kind == "mask":
        return _mask(masks, terms, shape, seeded)
    if spec.kind == "index":
        bound = length_of(spec.into, sizes) if spec.into else labels
        slots = len(terms) > 2 and terms[-2] == spec.into
        return _index(indices, shape, bound, seeded, slots=slots)
    is_matrix = spec.argument == "parameters" and len(shape) > 1 and not name.startswith("b_")
    return normal(shape, seeded, projection=is_matrix).double()


def _mask(kind: Masks, terms: Sequence[str], shape: Sequence[int], seeded: Generator) -> Tensor:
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
    elif kind == "trailing" and keep.ndim:
        # As in a batch: each item ends in padding, and each in a different amount.
        for number, each in enumerate(keep):
            for dim, length in enumerate(each.shape):
                each.movedim(dim, 0)[max(length - 2 + number, 0) :] = False
    if kind in ("ragged", "gap") and item.ndim and shape[-1] > 2:
        gap = position(shape[-1])
        for dim in range(-item.ndim, 0):
            if terms[dim] == terms[-1]:
                item.select(dim, gap).fill_(False)
    return keep


def _index(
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
