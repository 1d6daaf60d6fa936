"""Which entries of a run's outputs are not padding, so that statistics can leave the rest out."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.masks.padding import padding_by
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.assembly.run.program import (
    Add,
    Binding,
    Call,
    Clear,
    Instruction,
    State,
    Value,
)
from biotorch_assembly.compute.masking import any_kept
from biotorch_assembly.ops.declare.axes import Axes
from biotorch_assembly.ops.declare.signature import PADDING_MASKS, Tensors

CHUNK = 1 << 18

Real = dict[Value, Tensor]
"""Masks that broadcast to their tensors. A tensor without padding has none."""


class RealPositions:
    """Watches a run, and then follows the masks to its outputs."""

    def __init__(self, plan: Plan, inputs: Tensors) -> None:
        self._program = plan.program
        given = {value: inputs[name] for name, value in plan.inputs.items()}
        settings = plan.config.settings
        self._state = State(given, settings.seed, torch.device(settings.device))
        self._shapes: dict[Call, dict[str, torch.Size]] = {}

    def watch(self, call: Call, tensors: Tensors, results: Tensors) -> None:
        wanted = {name: results[name] for name in call.wanted}
        self._shapes[call] = {name: tensors[name].shape for name in call.masks}
        self._shapes[call] |= {f"result.{name}": x.shape for name, x in wanted.items()}
        self._state.tensors |= {
            call.results[name]: x for name, x in wanted.items() if not x.is_floating_point()
        }

    def of_outputs(self, outputs: Tensors) -> dict[str, Tensor]:
        """A mask that broadcasts to the output, for each that has padding."""
        values = self._program.outputs
        shapes = {values[name]: tensor.shape for name, tensor in outputs.items()}
        real: Real = {}
        for instruction in self._deciding():
            if isinstance(instruction, Call):
                real |= self._of_results(instruction, real)
            elif isinstance(instruction, Clear):
                shape = shapes.get(instruction.result) or instruction.result.shape
                if shape:
                    mask = instruction.padding.build(shape[:-1], self._state)
                    real[instruction.result] = mask[..., None]
            elif instruction.update in real:
                real[instruction.result] = real[instruction.update]
        masks = {name: real[value] for name, value in values.items() if value in real}
        return {name: mask for name, mask in masks.items() if not mask.all()}

    def _deciding(self) -> list[Instruction]:
        """The few instructions on which the outputs' padding depends, in running order."""
        program = self._program
        undeclared = {
            value
            for call in program.calls
            for name, value in call.results.items()
            if not call.signature.results[name].padding
        }
        needed, found = set(program.outputs.values()), []
        for instruction, _ in reversed(program.schedule):
            if needed.isdisjoint(instruction.gives()):
                continue
            found.append(instruction)
            if isinstance(instruction, Call):
                needed.update(_unmasked(instruction).values())
            # A sum whose steps agree on its padding is cleared. Where they do not, it has none.
            elif isinstance(instruction, Add) and instruction.update in undeclared:
                needed.add(instruction.update)
        return found[::-1]

    def _of_results(self, call: Call, real: Real) -> Real:
        shapes, inputs = self._shapes[call], call.signature.inputs
        masks = {
            name: padding_by(call, name).build(shapes[name], self._state)
            for name in call.masks
            if name in call.signature.paddings
            or (inputs[name].kind == "mask" and name.endswith(PADDING_MASKS))
        }
        padded = masks | {n: real[v] for n, v in _unmasked(call).items() if v in real}
        lines = [
            line
            for name, mask in padded.items()
            for line in _lines(call.axes.terms(inputs[name].axes) or [], mask)
        ]
        lines += self._lines_of_targets(call, masks)
        found = {}
        for name in call.wanted:
            spec = call.signature.results[name]
            if spec.padding in masks and not _is_absent(call, spec.padding):
                parts = [masks[spec.padding][..., None]]
            else:
                parts = list(_spread(lines, call.axes, spec.axes))
            if parts:
                found[call.results[name]] = reduce(torch.logical_and, parts)
        return found

    def _lines_of_targets(self, call: Call, masks: Tensors) -> Iterator["_Line"]:
        """Where no mask covers the tokens, the real ones are those that have a real atom."""
        shapes, signature = self._shapes[call], call.signature
        lengths = {
            term: length
            for name in call.wanted
            for term, length in zip(
                signature.results[name].axes.split(), shapes[f"result.{name}"], strict=False
            )
        }
        for name, spec in signature.held_by("structure").items():
            if spec.into in lengths and (mask := masks.get(spec.in_range_where or "")) is not None:
                index = call.masks[name].build(shapes[name], self._state).long()
                count = lengths[spec.into]
                places = index.where(mask, count)
                hit = index.new_zeros(len(index), count + 1, dtype=torch.bool)
                yield spec.axes.split()[0], spec.into, hit.scatter_(1, places, True)[:, :count]


_Line = tuple[str, str, Tensor]
"""The names of the batch and of another axis, and where along that one each item is real."""


def _unmasked(call: Call) -> dict[str, Value]:
    """The activations whose padding no mask of the call tells."""
    activations = call.signature.held_by("activations")
    return {
        name: call.floats[name]
        for name, spec in activations.items()
        if not spec.padding or _is_absent(call, spec.padding)
    }


def _is_absent(call: Call, mask: str) -> bool:
    binding = call.masks[mask]
    return isinstance(binding, Binding) and binding.absent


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
