"""Cutting tensors into tiles, and putting the tiles' results together."""

import math
from collections.abc import Iterator, Mapping
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import pad

from biotorch_assembly.compute.heap import new_result
from biotorch_assembly.compute.masking import any_kept
from biotorch_assembly.compute.products import LastProduct

BATCH = "b"

Box = dict[str, range]
"""What a tile covers of each axis that it does not cover whole, by the axis's letter."""

Piece = Tensor | LastProduct
"""What a tile gives of a result."""


def computed(piece: Piece) -> Tensor:
    return piece if isinstance(piece, Tensor) else piece.compute()


def cut(tensor: Tensor, label: str, box: Box) -> Tensor:
    for dim, axis in enumerate(label):
        if axis in box:
            tensor = tensor.narrow(dim, box[axis].start, len(box[axis]))
    return tensor


def resized(tensor: Tensor, label: str, lengths: Mapping[str, int]) -> Tensor:
    """Cropped, or extended with zeros. Unlike `cut`, it has a gradient that takes one pass."""
    ends = [0] * (2 * tensor.ndim)
    for dim, axis in enumerate(label):
        if axis in lengths:
            ends[-1 - 2 * dim] = lengths[axis] - tensor.shape[dim]
    return pad(tensor, ends).contiguous() if any(ends) else tensor


def real_lengths(axes: str, mask: Tensor) -> dict[str, int]:
    """Along each axis after the batch, the length up to the last True entry, and at least 1."""
    lengths = {}
    for dim, axis in enumerate(axes[1:], 1):
        kept = any_kept(mask, *(other for other in range(mask.ndim) if other != dim))
        lengths[axis] = int(kept.nonzero()[-1]) + 1 if kept.any() else 1
    return lengths


class Grid:
    """The `tiles` that hold work, and the `margins`: by items and axis, where padding starts."""

    def __init__(
        self, label: str, shape: torch.Size, positions: int, within: Mapping[str, Tensor]
    ) -> None:
        cuttable = {axis: shape[dim] for dim, axis in enumerate(label) if axis.islower()}
        self.lengths = dict(cuttable)
        self.margins: list[tuple[range, str, int]] = []
        regions: list[Box] = [{}]
        for axes, mask in within.items():
            self.lengths |= zip(axes, mask.shape, strict=True)
        if within:
            batch = self.lengths[BATCH]
            # An item that half fills a tile is worth tiles of its own.
            items = 1 if 2 * math.prod(cuttable.values()) >= positions * batch else batch
            regions = [self._region(range(at, at + items), within) for at in range(0, batch, items)]
        self.tiles = [
            region | tile
            for region in regions
            for tile in _even_tiles(
                {axis: region.get(axis, range(length)) for axis, length in cuttable.items()},
                positions,
            )
        ]

    def _region(self, items: range, within: Mapping[str, Tensor]) -> Box:
        """The box that holds every True entry of these items of the batch."""
        region = {BATCH: items}
        for axes, mask in within.items():
            real = real_lengths(axes, mask[items.start : items.stop])
            for axis, end in real.items():
                if end < self.lengths[axis]:
                    region[axis] = range(end)
                    self.margins.append((items, axis, end))
        return region


def _even_tiles(region: Box, positions: int) -> Iterator[Box]:
    """Tiles of at most so many positions. Inner axes stay whole while they fit."""
    parts: dict[str, list[range]] = {}
    for axis, whole in reversed(region.items()):
        if len(whole) > positions:
            step = math.ceil(len(whole) / math.ceil(len(whole) / positions))
            parts = {axis: [whole[at : at + step] for at in range(0, len(whole), step)], **parts}
        positions = max(positions // len(whole), 1)
    return (dict(zip(parts, each, strict=True)) for each in product(*parts.values()))


class Result:
    """A tensor that is filled piece by piece, and summed over the cut axes that it lacks.

    It overwrites `spare`, if there is one. Given a `total`, every piece is added to that.
    """

    def __init__(
        self, label: str, grid: Grid, spare: Tensor | None = None, total: Tensor | None = None
    ) -> None:
        self.label, self.grid, self.spare = label, grid, spare
        self.tensor, self.adds = total, total is not None

    def put(self, box: Box, piece: Piece) -> None:
        if self.tensor is None:
            self.tensor = self._new(
                list(piece.shape), piece if isinstance(piece, Tensor) else piece.left
            )
        place = cut(self.tensor, self.label, box)
        is_later_term = any(part.start for axis, part in box.items() if axis not in self.label)
        if self.adds or is_later_term:
            place.add_(computed(piece))
        elif isinstance(piece, Tensor):
            place.copy_(piece)
        else:
            piece.write(place)

    def _new(self, shape: list[int], like: Tensor) -> Tensor:
        for dim, axis in enumerate(self.label):
            shape[dim] = self.grid.lengths.get(axis, shape[dim])
        tensor = new_result(like, shape) if self.spare is None else self.spare.detach()
        for items, axis, end in self.grid.margins:
            for dim in (dim for dim, own in enumerate(self.label) if own == axis):
                cut(tensor, self.label, {BATCH: items}).narrow(dim, end, shape[dim] - end).zero_()
        return tensor
