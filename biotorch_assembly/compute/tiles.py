"""Cutting tensors into tiles, and putting the tiles' results together."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from biotorch_assembly.compute.deferred import Deferred

Offsets = tuple[int, ...]
Piece = Tensor | Deferred


class Grid(NamedTuple):
    """For each axis that is cut, outermost first: its letter, its length and a tile's length."""

    cuts: list[tuple[str, int, int]]

    @classmethod
    def of(cls, lengths: dict[str, int], positions: int) -> "Grid":
        """Even tiles of at most so many positions. Inner axes stay whole while they fit."""
        cuts = []
        for axis, length in reversed(lengths.items()):
            if length > positions:
                cuts.append((axis, length, math.ceil(length / math.ceil(length / positions))))
            positions = max(positions // length, 1)
        return cls(cuts[::-1])

    def tiles(
        self, tensors: Sequence[Tensor], labels: Sequence[str]
    ) -> Iterator[tuple[Offsets, Sequence[Tensor]]]:
        if not self.cuts:
            yield (), tensors
            return
        (axis, length, step), inner = self.cuts[0], Grid(self.cuts[1:])
        pieces = [
            tensor.split(step, label.index(axis)) if axis in label else None
            for tensor, label in zip(tensors, labels, strict=True)
        ]
        for number, offset in enumerate(range(0, length, step)):
            own = [
                cut[number] if cut else whole for cut, whole in zip(pieces, tensors, strict=True)
            ]
            for offsets, tiles in inner.tiles(own, labels):
                yield (offset, *offsets), tiles


def computed(piece: Piece) -> Tensor:
    return piece if isinstance(piece, Tensor) else piece.compute()


class Result:
    """A tensor that is filled piece by piece, and summed over the cut axes that it lacks."""

    def __init__(self, label: str, grid: Grid, spare: Tensor | None = None) -> None:
        self.dims = [label.index(axis) if axis in label else None for axis, _, _ in grid.cuts]
        self.lengths = [length for _, length, _ in grid.cuts]
        self.spare = spare
        self.tensor: Tensor | None = None

    def put(self, offsets: Offsets, piece: Piece) -> None:
        shape = piece.shape
        if self.tensor is None:
            whole = dict(zip(self.dims, self.lengths, strict=True))
            self.tensor = self._new(piece, [whole.get(d, length) for d, length in enumerate(shape)])
        place, adds = self.tensor, False
        for dim, offset in zip(self.dims, offsets, strict=True):
            if dim is None:
                adds = adds or offset > 0
            else:
                place = place.narrow(dim, offset, shape[dim])
        if adds:
            place.add_(computed(piece))
        elif isinstance(piece, Tensor):
            place.copy_(piece)
        else:
            piece.write(place)

    def _new(self, piece: Piece, shape: list[int]) -> Tensor:
        if self.spare is not None and self.spare.numel() == math.prod(shape):
            return self.spare.view(shape).detach()
        return (piece if isinstance(piece, Tensor) else piece.left).new_empty(shape)
