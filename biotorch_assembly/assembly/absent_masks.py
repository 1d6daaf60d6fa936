"""An absent mask has a default, unless something suggests that the user meant another."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from biotorch_assembly.assembly.program import Binding, Call, Value
from biotorch_assembly.assembly.scopes import Inputs
from biotorch_assembly.assembly.sources import Window
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.ops.axes import ANY_AXES


class _Mask(NamedTuple):
    call: Call
    name: str
    binding: Binding


def review_absent_masks(
    calls: Sequence[Call], inputs: Inputs, read: Collection[Value]
) -> list[str]:
    """Notes on what stands in for absent masks and on unread inputs, or a question as an error."""
    masks = [
        _Mask(call, name, binding)
        for call in calls
        for name, binding in call.masks.items()
        if isinstance(binding, Binding)
    ]
    absent = [mask for mask in masks if mask.binding.absent]
    doubtful = [mask for mask in absent if not isinstance(mask.binding.source, Window)]
    unread = [value for value in inputs.values.values() if value not in read]
    if doubtful:
        _refuse_unread_masks(doubtful, unread, {mask.name for mask in masks})
        _refuse_masks_of_other_steps(doubtful, masks)

    notes = [f"{mask.name} is not in the inputs, so it is {_stand_in(mask)}." for mask in absent]
    of_other_modes = {name for call in calls for name in call.op.any_mode.held_by("activations")}
    if names := [value.name for value in unread if value.name not in of_other_modes]:
        notes.append(f"No step reads {listing(names)} from the inputs.")
    return list(dict.fromkeys(notes))


def _stand_in(mask: _Mask) -> str:
    return "all True" if mask.binding.keeps_all else str(replace(mask.binding, absent=False))


def _refuse_unread_masks(absent: list[_Mask], unread: list[Value], replaced: set[str]) -> None:
    suspects = [
        value
        for value in unread
        if (value.kind == "mask" or "mask" in value.name.lower()) and value.name not in replaced
    ]
    if not suspects:
        return
    names = list(dict.fromkeys(mask.name for mask in absent))
    fits = [(mask, value) for mask in absent for value in suspects if _as_source(mask, value)]
    choice = f"masks.{names[0]}=NAME"
    if fits:
        mask, value = max(fits, key=lambda f: SequenceMatcher(None, f[0].name, f[1].name).ratio())
        choice = f"'masks.{mask.name}={_as_source(mask, value)}'"
    raise AssemblyError(
        f"The inputs have no {' and no '.join(names)}, but they hold "
        f"{listing(value.name for value in suspects)}, which no step reads. To use it, say "
        f"{choice}. For all True, say {' '.join(f'masks.{name}=all' for name in names)}."
    )


def _as_source(mask: _Mask, value: Value) -> str | None:
    """How a tensor of that shape could serve as the mask."""
    spec, axes = mask.binding.spec, mask.call.axes

    def fits(pattern: str) -> bool:
        return value.shape == tuple(
            (s := axes.size(t)) and s.value for t in axes.terms(pattern) or ()
        )

    if fits(spec.axes) or (spec.short_axes and fits(spec.short_axes)):
        return value.name
    terms = spec.axes.split()
    per_residue = spec.real and fits(f"{terms[0]} {terms[-1]}")
    return f"{{source:outer,of:{value.name}}}" if per_residue else None


def _refuse_masks_of_other_steps(absent: list[_Mask], masks: list[_Mask]) -> None:
    lacking = {mask.name: mask.call for mask in absent if mask.binding.spec.axes != ANY_AXES}
    # What a step makes from the absent mask itself, such as `usable` from `valid`, is no rival.
    refinements = {(m.name, value) for m in absent for value in m.call.results.values()}
    for call, name, binding in masks:
        is_given = not binding.absent and not binding.keeps_all
        refines = any((name, value) in refinements for value in binding.needs())
        if name in lacking and is_given and not refines:
            raise AssemblyError(
                f"{lacking[name].label} has no {name}, but step {call.path} takes it from "
                f"{binding}. Set it for all steps with masks.{name}=SOURCE, or say "
                f"masks.{name}=all."
            )
