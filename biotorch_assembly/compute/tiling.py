"""Run a function on cache-sized tiles of its arguments, with or without autograd."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby

import torch
from torch import Tensor

from biotorch_assembly.compute.products import Projection

# The size of a tile's widest temporary. Fixed, so that results never depend on timing or load.
# From 32 MiB, glibc would map and fault in each temporary anew.
CPU_TILE_BYTES = 8 << 20
GPU_TILE_BYTES = 256 << 20

Offsets = tuple[int, ...]
Piece = Tensor | Projection


def positions_per_tile(position_bytes: int, at_least: int, device: torch.device) -> int:
    budget = CPU_TILE_BYTES if device.type == "cpu" else GPU_TILE_BYTES
    return max(budget // position_bytes, at_least)


def tiled(
    pattern: str,
    function: Callable[..., Piece | Sequence[Piece]],
    *tensors: Tensor,
    width: int,
    at_least: int = 1,
) -> list[Tensor]:
    """The contiguous results of `function(*tensors)`, computed tile by tile.

    `pattern` labels leading axes as einsum does, as in `"bi, b.i -> bi, b"`. The letters of the
    first tensor are the axes to cut, and `.` is an axis left whole. A tensor without a letter
    serves every tile along it; a result without one is summed over it. `width` counts the elements
    per position of the widest temporary, or half as many for one that few calls need. `at_least`
    is the number of positions that a tile must hold.
    """
    labels, result_labels = (side.split(",") for side in pattern.replace(" ", "").split("->"))
    first = tensors[0]
    lengths = {axis: first.shape[dim] for dim, axis in enumerate(labels[0]) if axis != "."}
    positions = positions_per_tile(width * first.element_size(), at_least, first.device)
    steps = _steps(lengths, positions)
    if not steps:
        return [_computed(piece).contiguous() for piece in _as_sequence(function(*tensors))]

    _keep_tiles_on_heap()
    results = [_Result(label, list(steps), lengths) for label in result_labels]
    for offsets, tiles in _cut(tensors, labels, list(steps.items())):
        for result, piece in zip(results, _as_sequence(function(*tiles)), strict=True):
            result.put(offsets, piece)
    return [result.whole() for result in results]


@cache
def _keep_tiles_on_heap() -> None:
    """Stop glibc from returning each tile's temporaries to the kernel, to fault them in again.

    Freeing one untouched block raises its dynamic mmap and trim thresholds (see mallopt(3)).
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def _as_sequence(results: Piece | Sequence[Piece]) -> Sequence[Piece]:
    return [results] if isinstance(results, Piece) else results


def _computed(piece: Piece) -> Tensor:
    return piece if isinstance(piece, Tensor) else piece.compute()


def _steps(lengths: dict[str, int], positions: int) -> dict[str, int]:
    """The tile length along each axis that needs cutting. Inner axes stay whole while they fit."""
    steps = {}
    for axis, length in reversed(lengths.items()):
        if length > positions:
            steps[axis] = math.ceil(length / math.ceil(length / positions))
        positions = max(positions // length, 1)
    return dict(reversed(steps.items()))


def _cut(
    tensors: Sequence[Tensor], labels: list[str], steps: list[tuple[str, int]]
) -> Iterator[tuple[Offsets, Sequence[Tensor]]]:
    if not steps:
        yield (), tensors
        return
    axis, step = steps[0]
    # Slicing in a loop would make a full-size zero gradient per slice; split does not.
    pieces = [
        tensor.split(step, label.index(axis)) if axis in label else None
        for tensor, label in zip(tensors, labels, strict=True)
    ]
    for number in range(len(pieces[0] or ())):
        tiles = [cut[number] if cut else whole for cut, whole in zip(pieces, tensors, strict=True)]
        for offsets, inner in _cut(tiles, labels, steps[1:]):
            yield (number * step, *offsets), inner


class _Result:
    """One result of a tiled call. Pieces go straight into place unless autograd needs them."""

    def __init__(self, label: str, cut_axes: list[str], lengths: dict[str, int]) -> None:
        self.dims = [label.index(axis) if axis in label else None for axis in cut_axes]
        self.lengths = [lengths[axis] for axis in cut_axes]
        self.pieces: list[tuple[Offsets, Tensor]] = []
        self.buffer: Tensor | None = None

    def put(self, offsets: Offsets, piece: Piece) -> None:
        if isinstance(piece, Tensor) and piece.requires_grad:
            self.pieces.append((offsets, piece))
            return
        if self.buffer is None:
            whole = dict(zip(self.dims, self.lengths, strict=True))
            shape = [whole.get(dim, length) for dim, length in enumerate(piece.shape)]
            self.buffer = (piece if isinstance(piece, Tensor) else piece.x).new_empty(shape)
        place, adds = self.buffer, False
        for dim, offset in zip(self.dims, offsets, strict=True):
            if dim is None:
                adds = adds or offset > 0
            else:
                place = place.narrow(dim, offset, piece.shape[dim])
        if adds:
            place.add_(_computed(piece))
        elif isinstance(piece, Tensor):
            place.copy_(piece)
        else:
            piece.write(place)

    def whole(self) -> Tensor:
        return self._join(self.pieces, 0).contiguous() if self.buffer is None else self.buffer

    def _join(self, pieces: list[tuple[Offsets, Tensor]], level: int) -> Tensor:
        if level == len(self.dims):
            return pieces[0][1]
        groups = groupby(pieces, key=lambda piece: piece[0][level])
        parts = [self._join(list(group), level + 1) for _, group in groups]
        dim = self.dims[level]
        return sum(parts[1:], parts[0]) if dim is None else torch.cat(parts, dim)
