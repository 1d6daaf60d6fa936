"""Run a function on cache-sized tiles of its arguments, with or without autograd.

On large inputs the backward pass runs each tile again, so no intermediate is held at full size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.compute.deferred import Piece, computed
from biotorch_assembly.compute.heap import keep_tiles_on_heap
from biotorch_assembly.compute.modes import is_tracked, is_transformed, without_autocast
from biotorch_assembly.compute.tiles import Box, Grid, Lookup, Result, cut, real_lengths, resized

# The size of a tile's widest temporary. Fixed, so that results never depend on timing or load.
# From 32 MiB, glibc would map and fault in each temporary anew.
CPU_TILE_BYTES = 8 << 20
GPU_TILE_BYTES = 256 << 20
# With fewer tiles than this, autograd keeps little, and running them again would only cost time.
MIN_RECOMPUTED_TILES = 4
# In less than this share of a tile, finding the padding takes as long as working through it.
MIN_CROPPED_TILES = 0.25

Weights = Mapping[str, Tensor]


def positions_per_tile(position_bytes: int, at_least: int, device: torch.device) -> int:
    budget = CPU_TILE_BYTES if device.type == "cpu" else GPU_TILE_BYTES
    return max(budget // position_bytes, at_least)


def tiled(
    pattern: str,
    function: Callable[..., Piece | Sequence[Piece]],
    weights: Weights,
    *tensors: Tensor,
    width: int,
    at_least: int = 1,
    within: Mapping[str, Tensor] | None = None,
    spare: Tensor | None = None,
    lookup: Lookup | None = None,
) -> Sequence[Tensor]:
    """The contiguous results of `function(weights, *tensors)`, computed tile by tile.

    Args:
        pattern: Labels leading axes as einsum does, as in `"bi, b.i -> bi, b"`. The small letters
            of the first tensor are the axes to cut. A tensor without a letter serves every tile
            along it; a result without one is summed over it.
        function: Whatever can have a gradient must reach it as an argument, not by closure.
        weights: Tensors that every tile gets whole.
        width: The elements per position of the widest temporary, or half as many for one that few
            calls need.
        at_least: The number of positions that a tile must hold.
        within: Masks by their labels, which start with `b`. Past a mask's last True entry along an
            axis, `function` must give zeros and ignore its arguments: there it may not be run. A
            capital letter names an axis that is only cropped in this way.
        spare: A contiguous temporary that the first result may overwrite, if autograd is off.
        lookup: In the backward pass, the tensors with this axis are narrowed to the positions that
            the tile reads. Otherwise each tile would give them a gradient of their whole size.
    """
    labels, result_labels = _parsed(pattern)
    first, floats = tensors[0], next(x for x in tensors if x.is_floating_point())
    keep_tiles_on_heap()
    arguments = [*tensors, *weights.values()]
    task = _Task(function, list(weights), [*labels, *[""] * len(weights)], result_labels, lookup)
    if is_transformed(*arguments):
        return task.whole(*arguments)

    positions = positions_per_tile(width * floats.element_size(), at_least, first.device)
    cuttable = (first.shape[dim] for dim, axis in enumerate(labels[0]) if axis.islower())
    count = math.prod(cuttable) / positions
    # A GPU would have to stop to tell where the padding starts.
    padded = {
        axes: mask
        for axes, mask in (within or {}).items()
        if count >= MIN_CROPPED_TILES and mask.is_cpu and not _ends_in_true(mask)
    }
    if is_tracked(*arguments):
        if count < MIN_RECOMPUTED_TILES:
            return task.cropped(padded, arguments) if padded else task.whole(*arguments)
        return _Recomputed.apply(task, Grid(labels[0], first.shape, positions, padded), *arguments)

    with torch.no_grad():
        if count > 1 or padded:
            grid = Grid(labels[0], first.shape, positions, padded)
            if len(grid.tiles) > 1 or grid.margins:
                return task.forward(grid, arguments, spare)
        # Autograd could not follow a change to a view that was made without it.
        return [result.detach() for result in task.whole(*arguments)]


def once_if_small(
    function: Callable[..., Tensor], weights: Weights, x: Tensor, *others: Tensor
) -> tuple[Tensor, Callable[..., Tensor]]:
    """For a first step that several tiled stages share: a tensor, and what each tile applies to it.

    A large `x` comes back as it is, with `function`: each stage repeats the step rather than keep
    its result. For a small one, that result comes back, with a function that does nothing.
    """
    if x.numel() > positions_per_tile(x.element_size(), 1, x.device):
        return x, function
    return function(weights, x, *others), lambda _, tile, *others: tile


def _ends_in_true(mask: Tensor) -> bool:
    return bool(mask[(slice(None),) + (-1,) * (mask.ndim - 1)].all())


@cache
def _parsed(pattern: str) -> tuple[list[str], list[str]]:
    labels, result_labels = (side.split(",") for side in pattern.replace(" ", "").split("->"))
    return labels, result_labels


@dataclass
class _Task:
    function: Callable[..., Piece | Sequence[Piece]]
    weight_names: list[str]
    labels: list[str]
    result_labels: list[str]
    lookup: Lookup | None

    def pieces(self, arguments: Sequence[Tensor]) -> Sequence[Piece]:
        count = len(arguments) - len(self.weight_names)
        weights = dict(zip(self.weight_names, arguments[count:], strict=True))
        pieces = self.function(weights, *arguments[:count])
        return [pieces] if isinstance(pieces, Piece) else pieces

    def whole(self, *arguments: Tensor) -> list[Tensor]:
        return [computed(piece).contiguous() for piece in self.pieces(arguments)]

    def cropped(self, within: Mapping[str, Tensor], arguments: Sequence[Tensor]) -> list[Tensor]:
        """`whole`, without the padding that the batch's items share. Autograd may be on."""
        real: dict[str, int] = {}
        full: dict[str, int] = {}
        for axes, mask in within.items():
            real |= real_lengths(axes, mask)
            full |= zip(axes, mask.shape, strict=True)
        results = self.whole(*map(partial(resized, lengths=real), arguments, self.labels))
        return list(map(partial(resized, lengths=full), results, self.result_labels))

    def forward(
        self, grid: Grid, arguments: Sequence[Tensor], spare: Tensor | None = None
    ) -> list[Tensor]:
        """Autograd must be off."""
        first, *others = self.result_labels
        results = [Result(first, grid, spare), *(Result(each, grid) for each in others)]
        for box in grid.tiles:
            for result, piece in zip(results, self.pieces(self._cut(arguments, box)), strict=True):
                result.put(box, piece)
            del piece  # The next tile can then have its memory, which is still in the cache.
        return [result.tensor for result in results if result.tensor is not None]

    def backward(
        self,
        grid: Grid,
        arguments: Sequence[Tensor],
        wanted: list[int],
        cotangents: dict[int, Tensor],
    ) -> Sequence[Tensor | None]:
        """The gradients of the `wanted` arguments, from those of some results."""
        results = [Result(self.labels[number], grid) for number in wanted]
        axis = self.lookup.axis if self.lookup else None
        dims = {
            n: label.index(axis) for n, label in enumerate(self.labels) if axis and axis in label
        }
        for box in grid.tiles:
            own = [tile.detach() for tile in self._cut(arguments, box)]
            if self.lookup:
                positions = self.lookup.positions(box)
                for number, dim in dims.items():
                    own[number] = own[number].index_select(dim, positions)
            given = {n: cut(x, self.result_labels[n], box) for n, x in cotangents.items()}
            leaves = [own[number].requires_grad_() for number in wanted]
            gradients = self._tile_gradients(own, leaves, given)
            for number, result, gradient in zip(wanted, results, gradients, strict=True):
                if gradient is not None and number in dims:
                    result.add_at(box, dims[number], positions, gradient, arguments[number])
                elif gradient is not None:
                    result.put(box, gradient)
            del gradients, gradient
        return [result.tensor for result in results]

    def _cut(self, arguments: Sequence[Tensor], box: Box) -> list[Tensor]:
        return [cut(x, label, box) for x, label in zip(arguments, self.labels, strict=True)]

    def _tile_gradients(
        self, tiles: list[Tensor], leaves: list[Tensor], cotangents: dict[int, Tensor]
    ) -> Sequence[Tensor | None]:
        with torch.enable_grad():
            pieces = self.pieces(tiles)
        ends: list[tuple[Tensor, Tensor]] = []
        for number, cotangent in cotangents.items():
            piece = pieces[number]
            ends += (
                [(piece, cotangent)] if isinstance(piece, Tensor) else piece.gradients(cotangent)
            )
        if not (ends := [(end, cotangent) for end, cotangent in ends if end.requires_grad]):
            return [None] * len(leaves)
        outputs, gradients = zip(*ends, strict=True)
        return torch.autograd.grad(outputs, leaves, gradients, allow_unused=True)

    def differentiable_backward(
        self, arguments: Sequence[Tensor], wanted: list[int], cotangents: dict[int, Tensor]
    ) -> Sequence[Tensor | None]:
        """For second derivatives. It is not tiled."""

        def of_wanted(*changed: Tensor) -> list[Tensor]:
            replaced = dict(zip(wanted, changed, strict=True))
            results = self.whole(*(replaced.get(n, x) for n, x in enumerate(arguments)))
            return [results[number] for number in cotangents]

        pull_back = torch.func.vjp(of_wanted, *(arguments[number] for number in wanted))[1]
        return pull_back(list(cotangents.values()))


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(task: _Task, grid: Grid, *arguments: Tensor) -> tuple[Tensor, ...]:
        # Some fused kernels step aside for a tensor that requires grad, even under no_grad.
        return tuple(task.forward(grid, [argument.detach() for argument in arguments]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.task, ctx.grid, *arguments = inputs
        ctx.save_for_backward(*arguments)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        arguments = ctx.saved_tensors
        wanted = [number for number, needed in enumerate(ctx.needs_input_grad[2:]) if needed]
        cotangents = {n: gradient for n, gradient in enumerate(gradients) if gradient is not None}
        backward = partial(ctx.task.backward, ctx.grid)
        if torch.is_grad_enabled():
            backward = ctx.task.differentiable_backward
        with without_autocast(arguments[0].device):
            found = dict(zip(wanted, backward(arguments, wanted, cotangents), strict=True))
        return None, None, *map(found.get, range(len(arguments)))
