"""Which entries of a run's outputs are not padding, so that statistics can leave the rest out."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.graph.nodes import RESULT, Node, StepOp, Value, is_step
from biotorch_assembly.assembly.graph.ops import ADD
from biotorch_assembly.assembly.masks.ops import CLEAR
from biotorch_assembly.assembly.masks.padding import shares_columns
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.compute.masking import any_kept, real_entries
from biotorch_assembly.ops.declare.axes import Axes
from biotorch_assembly.ops.declare.signature import PADDING_MASKS, Tensors

CHUNK = 1 << 18

Real = dict[Value, Tensor]
"""Masks that broadcast to their tensors. A tensor without padding has none."""


_Line = tuple[str, str, Tensor]
"""The names of the batch and of another axis, and where along that one each item is real."""


class RealPositions:
    """Watches a run, and follows the masks to its outputs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._real: Real = {}
        self._deciding: set[Node] = set()
        """The few nodes on which the outputs' padding depends."""
        undeclared = {
            value
            for node in plan.steps
            for name, value in node.outputs.items()
            if not node.op.signature.results[name].padding
        }
        needed = set(plan.graph.outputs.values())
        for node in reversed(plan.graph.nodes):
            if needed.isdisjoint(node.outputs.values()):
                continue
            self._deciding.add(node)
            if is_step(node):
                needed.update(_unmasked(node).values())
            elif node.op is ADD:
                # A sum whose steps agree on its padding is cleared. Where they do not, it has none.
                needed.update({node.inputs["update"]} & undeclared)
            elif node.op is not CLEAR:
                needed.update(node.inputs[name] for name in node.op.alike)

    def watch(self, node: Node, tensors: Tensors, results: Tensors) -> None:
        if node not in self._deciding:
            return
        if is_step(node):
            self._real |= self._of_results(node, tensors, results)
        elif node.op is CLEAR:
            self._real[node.outputs[RESULT]] = tensors["keep"][..., None]
        else:
            for name in ["update"] if node.op is ADD else node.op.alike:
                if node.inputs[name] in self._real:
                    self._real[node.outputs[RESULT]] = self._real[node.inputs[name]]

    def of_outputs(self) -> dict[str, Tensor]:
        """A mask that broadcasts to the output, for each that has padding."""
        outputs = self._plan.graph.outputs.items()
        masks = {name: self._real[value] for name, value in outputs if value in self._real}
        return {name: mask for name, mask in masks.items() if not mask.all()}

    def _of_results(self, node: Node[StepOp], tensors: Tensors, results: Tensors) -> Real:
        signature, axes = node.op.signature, self._plan.shapes.axes(node)
        masks = {
            name: _real_by(name, node, tensors)
            for name, spec in signature.held_by("masks").items()
            if name in signature.paddings or name.endswith(PADDING_MASKS)
        }
        padded = masks | {n: self._real[v] for n, v in _unmasked(node).items() if v in self._real}
        lines = [
            line
            for name, mask in padded.items()
            for line in _lines(axes.terms(signature.inputs[name].axes) or [], mask)
        ]
        lines += _lines_of_targets(node, masks, tensors, results)
        found = {}
        for name, value in node.outputs.items():
            spec = signature.results[name]
            if spec.padding in masks and not node.op.masks[spec.padding].absent:
                parts = [masks[spec.padding][..., None]]
            else:
                parts = list(_spread(lines, axes, spec.axes))
            if parts:
                found[value] = reduce(torch.logical_and, parts)
        return found


def _real_by(name: str, node: Node[StepOp], tensors: Tensors) -> Tensor:
    """The positions that one of a step's masks does not pad."""
    mask, real = tensors[name], node.op.signature.inputs[name].real
    if shares_columns(node.op.masks, name):
        mask = real_entries(mask[..., None], mask, tensors["pair_mask"])
    return real(mask) if real else mask


def _lines_of_targets(
    node: Node[StepOp], masks: Tensors, tensors: Tensors, results: Tensors
) -> Iterator[_Line]:
    """Where no mask covers the tokens, the real ones are those that have a real atom."""
    signature = node.op.signature
    lengths = {
        term: length
        for name in node.outputs
        for term, length in zip(
            signature.results[name].axes.split(), results[name].shape, strict=False
        )
    }
    for name, spec in signature.held_by("structure").items():
        if spec.into in lengths and (mask := masks.get(spec.in_range_where or "")) is not None:
            count = lengths[spec.into]
            places = tensors[name].long().where(mask, count)
            hit = places.new_zeros(len(places), count + 1, dtype=torch.bool)
            yield spec.axes.split()[0], spec.into, hit.scatter_(1, places, True)[:, :count]


def _unmasked(node: Node[StepOp]) -> dict[str, Value]:
    """The activations whose padding no mask of the step tells."""
    return {
        name: node.inputs[name]
        for name, spec in node.op.signature.held_by("activations").items()
        if not spec.padding or node.op.masks[spec.padding].absent
    }


def _lines(terms: Sequence[str], mask: Tensor) -> Iterator[_Line]:
    if not terms:
        return
    if len(terms) == 1 or terms[0] in ("T", "S", *terms[1:]):  # It has no batch axis.
        terms, mask = ["", *terms], mask[None]
    for dim in (dim for dim in range(1, mask.ndim) if mask.shape[dim] > 1):
        # A residue that no template covers is still real: only a pair's own mask says otherwise.
        if terms.count(terms[dim]) == 1 or terms[1] == terms[dim]:
            others = [other for other in range(1, mask.ndim) if other != dim]
            yield terms[0], terms[dim], any_kept(mask, *others) if others else mask


def _spread(lines: Sequence[_Line], axes: Axes, pattern: str) -> Iterator[Tensor]:
    """Each line along each axis of its name, also within a product such as `B*T`."""
    terms = axes.terms(pattern) or []
    factors = [(dim, name) for dim, term in enumerate(terms) for name in term.split("*")]
    names = [name for _, name in factors]
    for batch, axis, line in lines:
        for place in (place for place, name in enumerate(names) if name == axis):
            shape = [1] * len(names)
            shape[place], values = line.shape[1], any_kept(line, 0)
            if batch in names or batch == terms[0]:
                # A batch that is itself a product, as that of folded templates, keeps its axis.
                at = names.index(batch) if batch in names else 0
                shape[at], values = len(line), line if at < place else line.T
            if (merged := _merged(values.reshape(shape), factors, axes)) is not None:
                yield merged


def _merged(mask: Tensor, factors: Sequence[tuple[int, str]], axes: Axes) -> Tensor | None:
    """With an axis per term in place of one per factor. None if a factor's length is unknown."""
    full, shape = [], []
    for dim in dict.fromkeys(dim for dim, _ in factors):
        places = [place for place, (own, _) in enumerate(factors) if own == dim]
        lengths: list[Any] = [mask.shape[place] for place in places]
        names = "*".join(factors[place][1] for place in places)
        if 1 < math.prod(lengths) != axes.lengths(names)[0] and len(places) > 1:
            lengths = axes.lengths(names.replace("*", " "))
        if None in lengths:
            return None
        full += lengths
        shape.append(math.prod(lengths))
    return mask.expand(full).reshape(shape)


def real_chunks(tensor: Tensor, real: Tensor | None) -> Iterator[Tensor]:
    """The tensor's real entries, in flat pieces that are small enough to copy."""
    if real is None:
        yield from tensor.flatten().split(CHUNK)
        return
    # Whole rows of channels go at once, where the mask does not tell them apart.
    rank = max((dim + 1 for dim, length in enumerate(real.shape) if length > 1), default=1)
    keep = real.reshape(real.shape[:rank]).expand(tensor.shape[:rank]).flatten()
    rows = tensor.reshape(len(keep), -1)
    for numbers in keep.nonzero()[:, 0].split(max(CHUNK // rows.shape[1], 1)):
        yield from rows.index_select(0, numbers).flatten().split(CHUNK)
