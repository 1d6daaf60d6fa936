"""Run a function on cache-sized tiles of its arguments, with or without autograd.

On large inputs the backward pass runs each tile again, so no intermediate is held at full size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.func import debug_unwrap

from biotorch_assembly.compute.heap import keep_tiles_on_heap
from biotorch_assembly.compute.masking import has_tangent
from biotorch_assembly.compute.tiles import Grid, Piece, Result, computed

# The size of a tile's widest temporary. Fixed, so that results never depend on timing or load.
# From 32 MiB, glibc would map and fault in each temporary anew.
CPU_TILE_BYTES = 8 << 20
GPU_TILE_BYTES = 256 << 20
# With fewer tiles than this, autograd keeps little, and running them again would only cost time.
MIN_RECOMPUTED_TILES = 4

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
    spare: Tensor | None = None,
) -> Sequence[Tensor]:
    """The contiguous results of `function(weights, *tensors)`, computed tile by tile.

    Args:
        pattern: Labels leading axes as einsum does, as in `"bi, b.i -> bi, b"`. The letters of the
            first tensor are the axes to cut, and `.` is an axis left whole. A tensor without a
            letter serves every tile along it; a result without one is summed over it.
        function: Whatever can have a gradient must reach it as an argument, not by closure.
        weights: Tensors that every tile gets whole.
        width: The elements per position of the widest temporary, or half as many for one that few
            calls need.
        at_least: The number of positions that a tile must hold.
        spare: A contiguous temporary that the first result may overwrite, if autograd is off.
    """
    labels, result_labels = _parsed(pattern)
    first = tensors[0]
    keep_tiles_on_heap()
    lengths = {axis: first.shape[dim] for dim, axis in enumerate(labels[0]) if axis != "."}
    arguments = [*tensors, *weights.values()]
    positions = positions_per_tile(width * first.element_size(), at_least, first.device)
    grid = Grid.of(lengths, positions)

    task = _Task(function, list(weights), [*labels, *[""] * len(weights)], result_labels, grid)
    # A tensor that torch.func has wrapped does not tell whether autograd tracks it.
    if torch.is_grad_enabled() and any(debug_unwrap(x) is not x for x in arguments):
        return task.whole(*arguments)
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in arguments)):
        with torch.no_grad():
            return task.forward(arguments, spare)
    is_small = math.prod(lengths.values()) < MIN_RECOMPUTED_TILES * positions
    if is_small or any(map(has_tangent, arguments)):
        return task.whole(*arguments)
    return _Recomputed.apply(task, *arguments)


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
    grid: Grid

    def pieces(self, arguments: Sequence[Tensor]) -> Sequence[Piece]:
        count = len(arguments) - len(self.weight_names)
        weights = dict(zip(self.weight_names, arguments[count:], strict=True))
        pieces = self.function(weights, *arguments[:count])
        return [pieces] if isinstance(pieces, Piece) else pieces

    def whole(self, *arguments: Tensor) -> list[Tensor]:
        return [computed(piece).contiguous() for piece in self.pieces(arguments)]

    def forward(self, arguments: Sequence[Tensor], spare: Tensor | None = None) -> list[Tensor]:
        if not self.grid.cuts:
            return self.whole(*arguments)
        first, *others = self.result_labels
        spare = None if any(map(has_tangent, arguments)) else spare
        results = [Result(first, self.grid, spare), *(Result(each, self.grid) for each in others)]
        for offsets, tiles in self.grid.tiles(arguments, self.labels):
            for result, piece in zip(results, self.pieces(tiles), strict=True):
                result.put(offsets, piece)
        return [result.tensor for result in results if result.tensor is not None]

    def backward(
        self, arguments: Sequence[Tensor], wanted: list[int], cotangents: dict[int, Tensor]
    ) -> Sequence[Tensor | None]:
        """The gradients of the `wanted` arguments, from those of some results."""
        results = [Result(self.labels[number], self.grid) for number in wanted]
        labels = [*self.labels, *(self.result_labels[number] for number in cotangents)]
        for offsets, tiles in self.grid.tiles([*arguments, *cotangents.values()], labels):
            own = [tile.detach() for tile in tiles[: len(arguments)]]
            given = dict(zip(cotangents, tiles[len(arguments) :], strict=True))
            gradients = self._tile_gradients(own, [own[n].requires_grad_() for n in wanted], given)
            for result, gradient in zip(results, gradients, strict=True):
                if gradient is not None:
                    result.put(offsets, gradient)
        return [result.tensor for result in results]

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
    def forward(task: _Task, *arguments: Tensor) -> tuple[Tensor, ...]:
        # Some fused kernels step aside for a tensor that requires grad, even under no_grad.
        results = task.forward([argument.detach() for argument in arguments])
        # A view that a custom function returns could not be changed in place.
        return tuple(result.detach() for result in results)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.task = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        arguments = ctx.saved_tensors
        wanted = [number for number, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        cotangents = {n: gradient for n, gradient in enumerate(gradients) if gradient is not None}
        task = ctx.task
        backward = task.differentiable_backward if torch.is_grad_enabled() else task.backward
        with torch.autocast(arguments[0].device.type, enabled=False):
            found = dict(zip(wanted, backward(arguments, wanted, cotangents), strict=True))
        return None, *map(found.get, range(len(arguments)))
