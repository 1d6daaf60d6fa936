"""Run a function on cache-sized tiles of its arguments, with or without autograd.

On large inputs the backward pass runs each tile again, so no intermediate is held at full size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from biotorch_assembly.compute.heap import warm_heap
from biotorch_assembly.compute.layers import Normalised
from biotorch_assembly.compute.modes import is_plain, is_tracked, without_autocast
from biotorch_assembly.compute.products import LastProduct
from biotorch_assembly.compute.tiles import (
    Box,
    Grid,
    Piece,
    Result,
    computed,
    cut,
    real_lengths,
    resized,
)

# The size of a tile's widest temporary. Fixed, so that results never depend on timing or load.
# From 32 MiB, glibc would map and fault in each temporary anew.
CPU_TILE_BYTES = 8 << 20
GPU_TILE_BYTES = 256 << 20
# With fewer tiles than this, autograd keeps little, and running them again would only cost time.
MIN_RECOMPUTED_TILES = 4
# In less than this share of a tile, finding the padding takes as long as working through it.
MIN_CROPPED_TILES = 0.25


class Stages(NamedTuple):
    """Attention in two steps, so that the weights that a caller gets are those that were mixed."""

    weigh: Callable[[], Tensor]
    mix: Callable[[Tensor], Piece]


def positions_per_tile(position_bytes: int, at_least: int, device: torch.device) -> int:
    budget = CPU_TILE_BYTES if device.type == "cpu" else GPU_TILE_BYTES
    return max(budget // position_bytes, at_least)


def tiled(
    pattern: str,
    function: Callable[..., Piece | Sequence[Piece] | Stages],
    *arguments: Any,
    width: int,
    at_least: int = 1,
    within: Mapping[str, Tensor] | None = None,
    spare: Tensor | None = None,
    reads: Callable[[Box], Box] | None = None,
    staged: bool = False,
) -> tuple[Tensor, ...]:
    """The contiguous results of `function(*arguments)`, computed tile by tile.

    Args:
        pattern: Labels leading axes as einsum does, as in `"bi, b.i -> bi, b"`. The small letters
            of the first argument are the axes to cut. An argument without a letter serves every
            tile along it; a result without one is summed over it. Further arguments have no
            letters, and further results have those of the last.
        function: Whatever can have a gradient must reach it as an argument, not by closure.
        arguments: Tensors, or named tuples and dicts of them.
        width: The elements per position of the widest temporary, or half as many for one that few
            calls need.
        at_least: The number of positions that a tile must hold.
        within: Masks by their labels, which start with `b`. Past a mask's last True entry along an
            axis, `function` must give zeros and ignore its arguments: there it may not be run. A
            capital letter names an axis that is only cropped in this way.
        spare: A temporary of the first result's shape that it may overwrite, if autograd is off.
        reads: What a tile reads of an axis that is not cut. The backward pass narrows the arguments
            to that, or each tile would give them a gradient of their whole size.
        staged: Where `function` returns `Stages`, the results are the mix and the weights. With
            this, the mix is computed from the returned weights at any size.
    """
    if torch.compiler.is_compiling():
        return _whole(_pieces(function(*arguments)))
    given, result_labels = (side.split(",") for side in pattern.replace(" ", "").split("->"))
    tensors: list[Tensor] = []
    labels: list[str] = []

    def take(tensor: Tensor, label: str) -> None:
        tensors.append(tensor)
        labels.append(label)

    frame = [_frame(x, label, take) for x, label in zip_longest(arguments, given, fillvalue="")]
    task = _Task(function, frame, labels, result_labels, reads)
    if is_plain(*tensors):
        return task.whole(*tensors)

    warm_heap()
    first, floats = tensors[0], next(x for x in tensors if x.is_floating_point())
    positions = positions_per_tile(width * floats.element_size(), at_least, first.device)
    cuttable = (first.shape[dim] for dim, axis in enumerate(labels[0]) if axis.islower())
    count = math.prod(cuttable) / positions
    # A GPU would have to stop to tell where the padding starts.
    padded = {
        axes: mask
        for axes, mask in (within or {}).items()
        if count >= MIN_CROPPED_TILES and mask.is_cpu and not _ends_in_true(mask)
    }
    if not is_tracked(*tensors):
        with torch.no_grad():
            if count > 1 or padded:
                return task.forward(Grid(labels[0], first.shape, positions, padded), tensors, spare)
            # Autograd could not follow a change to a view that was made without it.
            return tuple(result.detach() for result in task.whole(*tensors))
    if count >= MIN_RECOMPUTED_TILES:
        run = partial(_Recomputed.apply, Grid(labels[0], first.shape, positions, padded))
    elif padded:
        run = partial(_cropped, padded)
    else:
        return task.whole(*tensors)
    if not staged:
        return run(task, *tensors)
    weights, *passed = run(replace(task, stage="weigh", result_labels=result_labels[1:]), *tensors)
    tensors = [again if x.requires_grad else x for x, again in zip(tensors, passed, strict=True)]
    mixing = replace(task, stage="mix", labels=[*labels, result_labels[1]])
    return *run(mixing, *tensors, weights), weights


def _frame(argument: Any, label: str, take: Callable[[Tensor, str], None]) -> Callable[..., Any]:
    """Gives each tensor in `argument` to `take`. Returns what builds its like from an iterator."""
    if isinstance(argument, Tensor):
        take(argument, label)
        return next
    if isinstance(argument, dict):
        held = {name: _frame(x, label, take) for name, x in argument.items()}
        return lambda tensors: {name: build(tensors) for name, build in held.items()}
    if isinstance(argument, tuple):
        kind, labels = type(argument), [label] * 2 if isinstance(argument, Normalised) else []
        fields = [_frame(x, own, take) for x, own in zip_longest(argument, labels, fillvalue="")]
        return lambda tensors: kind(*(build(tensors) for build in fields))
    return lambda tensors: argument


def _pieces(found: Piece | Sequence[Piece] | Stages) -> Sequence[Piece]:
    if isinstance(found, Stages):
        weights = found.weigh().contiguous()
        return found.mix(weights), weights
    return [found] if isinstance(found, (Tensor, LastProduct)) else found


def _whole(pieces: Sequence[Piece]) -> tuple[Tensor, ...]:
    return tuple(computed(piece).contiguous() for piece in pieces)


def _ends_in_true(mask: Tensor) -> bool:
    return bool(mask[(slice(None),) + (-1,) * (mask.ndim - 1)].all())


@dataclass
class _Task:
    """A function of a flat list of tensors. It holds none of them, as autograd may keep it."""

    function: Callable[..., Any]
    frame: list[Callable[..., Any]]
    labels: list[str]
    result_labels: list[str]
    reads: Callable[[Box], Box] | None
    stage: Literal["weigh", "mix", None] = None
    """To run only one of `Stages`. Weighing also returns its arguments, for mixing to take."""

    def label(self, result: int) -> str:
        return self.result_labels[min(result, len(self.result_labels) - 1)]

    def pieces(self, tensors: Sequence[Tensor]) -> Sequence[Piece]:
        each = iter(tensors)
        found = self.function(*(build(each) for build in self.frame))
        if self.stage:
            return [found.weigh() if self.stage == "weigh" else found.mix(tensors[-1])]
        return _pieces(found)

    def whole(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return _whole(self.pieces(tensors))

    def forward(
        self, grid: Grid, tensors: Sequence[Tensor], spare: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Autograd must be off."""
        results: dict[int, Result] = {}
        for box in grid.tiles:
            for n, piece in enumerate(self.pieces(self._cut(tensors, box))):
                result = results.setdefault(n, Result(self.label(n), grid, None if n else spare))
                result.put(box, piece)
            del piece  # The next tile can then have its memory, which is still in the cache.
        return tuple(result.tensor for result in results.values() if result.tensor is not None)

    def backward(
        self,
        grid: Grid,
        tensors: Sequence[Tensor],
        totals: dict[int, Tensor | None],
        cotangents: dict[int, Tensor],
    ) -> Sequence[Tensor | None]:
        """Add, to the total of each wanted argument, its gradient from those of some results."""
        narrowed = set(self.reads(grid.tiles[0])) if self.reads else set()
        results = []
        for n, total in totals.items():
            if total is None and narrowed & set(self.labels[n]):
                total = torch.zeros_like(tensors[n])
            results.append(Result(self.labels[n], grid, total=total))
        for box in grid.tiles:
            read = box | self.reads(box) if self.reads else box
            tiles = [tile.detach() for tile in self._cut(tensors, read)]
            given = {n: cut(x, self.label(n), box) for n, x in cotangents.items()}
            gradients = self._gradients(tiles, [tiles[n].requires_grad_() for n in totals], given)
            for result, gradient in zip(results, gradients, strict=True):
                if gradient is not None:
                    result.put(read if result.adds else box, gradient)
            del gradients, gradient
        return [result.tensor for result in results]

    def _cut(self, tensors: Sequence[Tensor], box: Box) -> list[Tensor]:
        return [cut(x, label, box) for x, label in zip(tensors, self.labels, strict=True)]

    def _gradients(
        self, tiles: list[Tensor], leaves: list[Tensor], cotangents: dict[int, Tensor]
    ) -> Sequence[Tensor | None]:
        with torch.enable_grad():
            pieces = self.pieces(tiles)
        ends: list[tuple[Tensor, Tensor]] = []
        for number, given in cotangents.items():
            piece = pieces[number]
            ends += [(piece, given)] if isinstance(piece, Tensor) else piece.gradients(given)
        if not (ends := [(end, given) for end, given in ends if end.requires_grad]):
            return [None] * len(leaves)
        outputs, gradients = zip(*ends, strict=True)
        return torch.autograd.grad(outputs, leaves, gradients, allow_unused=True)

    def differentiable_backward(
        self,
        tensors: Sequence[Tensor],
        totals: dict[int, Tensor | None],
        cotangents: dict[int, Tensor],
    ) -> Sequence[Tensor | None]:
        """For second derivatives. It is not tiled."""

        def of_wanted(*changed: Tensor) -> list[Tensor]:
            replaced = dict(zip(totals, changed, strict=True))
            results = self.whole(*(replaced.get(n, x) for n, x in enumerate(tensors)))
            return [results[number] for number in cotangents]

        pull_back = torch.func.vjp(of_wanted, *(tensors[number] for number in totals))[1]
        found = zip(pull_back(list(cotangents.values())), totals.values(), strict=True)
        return [x if total is None else x + total for x, total in found]


def _cropped(within: Mapping[str, Tensor], task: _Task, *tensors: Tensor) -> tuple[Tensor, ...]:
    """`task.whole`, without the padding that the batch's items share. Autograd may be on."""
    real: dict[str, int] = {}
    full: dict[str, int] = {}
    for axes, mask in within.items():
        real |= real_lengths(axes, mask)
        full |= zip(axes, mask.shape, strict=True)
    tensors = tuple(map(partial(resized, lengths=real), tensors, task.labels, strict=True))
    results = tuple(resized(x, task.label(n), full) for n, x in enumerate(task.whole(*tensors)))
    return results + tensors if task.stage == "weigh" else results


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(grid: Grid, task: _Task, *tensors: Tensor) -> tuple[Tensor, ...]:
        # Some fused kernels step aside for a tensor that requires grad, even under no_grad.
        tensors = tuple(tensor.detach() for tensor in tensors)
        results = task.forward(grid, tensors)
        return results + tensors if task.stage == "weigh" else results

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.grid, ctx.task, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, passed = ctx.saved_tensors, {}
        if ctx.task.stage == "weigh":
            # Only the mix has seen these, so they can be added to in place. A second gradient of
            # the whole size would nearly double the memory.
            gradients, passed = gradients[:1], dict(enumerate(gradients[1:]))
        totals = {n: passed.get(n) for n, needed in enumerate(ctx.needs_input_grad[2:]) if needed}
        cotangents = {n: gradient for n, gradient in enumerate(gradients) if gradient is not None}
        backward = partial(ctx.task.backward, ctx.grid)
        if torch.is_grad_enabled():
            backward = ctx.task.differentiable_backward
        with without_autocast(tensors[0].device):
            found = dict(zip(totals, backward(tensors, totals, cotangents), strict=True))
        return None, None, *map(found.get, range(len(tensors)))
