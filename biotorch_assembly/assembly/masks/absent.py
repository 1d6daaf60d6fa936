"""An absent mask has a default, unless something suggests that the user meant another."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from biotorch_assembly.assembly.config.sources import MsaColumns, Named, Outer, Window, describe
from biotorch_assembly.assembly.run.program import Binding, Call, Value
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.ops.declare.axes import ANY_AXES


class _Mask(NamedTuple):
    call: Call
    name: str
    binding: Binding


def review_absent_masks(calls: Sequence[Call], unread: Sequence[Value]) -> list[str]:
    """Notes on what stands in for absent masks, or a question as an error."""
    masks = [
        _Mask(call, name, binding)
        for call in calls
        for name, binding in call.masks.items()
        if isinstance(binding, Binding)
    ]
    names = {mask.name for mask in masks}
    suspects = [
        value
        for value in unread
        if (value.kind == "mask" or "mask" in value.name.lower()) and value.name not in names
    ]
    absent = [mask for mask in masks if mask.binding.absent]
    _refuse_unread_masks([mask for mask in absent if mask.binding.spec.kind == "mask"], suspects)
    _refuse_sources_over_absent_masks(masks, suspects)
    _refuse_masks_of_other_steps(absent, masks)
    return [f"{mask.name} is not in the inputs, so it is {_stand_in(mask)}." for mask in absent]


def _stand_in(mask: _Mask) -> str:
    if isinstance(source := mask.binding.source, MsaColumns):
        return f"True but for the residues whose whole column of {source.of} is False"
    return "all True" if mask.binding.keeps_all else str(replace(mask.binding, absent=False))


def _refuse_unread_masks(absent: list[_Mask], suspects: list[Value]) -> None:
    fits = [(mask, value) for mask in absent for value in suspects if _as_source(mask, value)]
    if not suspects or (not fits and all(mask.binding.spec.optional for mask in absent)):
        return
    names = list(dict.fromkeys(mask.name for mask in absent))
    advice = "Its shape fits no such mask."
    if fits:
        mask, value = max(fits, key=lambda f: SequenceMatcher(None, f[0].name, f[1].name).ratio())
        advice = f"To use it, say 'masks.{mask.name}={_as_source(mask, value)}'."
    raise AssemblyError(
        f"The inputs have no {' and no '.join(names)}, but they hold "
        f"{listing(value.name for value in suspects)}, which no step reads. {advice} "
        f"For all True, say {' '.join(f'masks.{name}=all' for name in names)}."
    )


def _refuse_sources_over_absent_masks(masks: list[_Mask], suspects: list[Value]) -> None:
    """A source must not switch on what a mask under another name excludes."""
    for mask in masks:
        parts, key = list(mask.binding.parts()), mask.binding.key
        states_padding = not mask.binding.spec.short_axes and any(
            isinstance(source, Named | Outer) for part in parts for source in part.source.parts()
        )
        if not key or states_padding or not any(part.absent for part in parts):
            continue
        for value in suspects:
            if source := _as_source(mask, value):
                advice = f"'{key}={{source:and,of:[{source},{describe(mask.binding.source)}]}}'"
                if source == value.name:
                    advice = f"{key.rpartition('masks.')[0]}read.{mask.name}={value.name}"
                raise AssemblyError(
                    f"The inputs have no {mask.name}, but they hold {value.name}, which no step "
                    f"reads. If {key} should stay within it, say {advice}. If not, combine that "
                    "source with `all` by `and`."
                )


def _as_source(mask: _Mask, value: Value) -> str | None:
    """How a tensor of that shape could serve as the mask."""
    spec, axes = mask.binding.spec, mask.call.axes

    def fits(pattern: str) -> bool:
        return value.shape == tuple(axes.lengths(pattern))

    if fits(spec.axes) or (spec.short_axes and fits(spec.short_axes)):
        return value.name
    terms = spec.axes.split()
    per_residue = spec.real and fits(f"{terms[0]} {terms[-1]}")
    return f"{{source:outer,of:{value.name}}}" if per_residue else None


def _refuse_masks_of_other_steps(absent: list[_Mask], masks: list[_Mask]) -> None:
    lacking = {
        mask.name: mask
        for mask in sorted(absent, key=lambda mask: not mask.binding.spec.optional)
        if mask.binding.spec.axes != ANY_AXES and not isinstance(mask.binding.source, Window)
    }
    # What a step makes from the absent mask itself, such as `usable` from `valid`, is no rival.
    refinements = {(m.name, value) for m in absent for value in m.call.results.values()}
    for call, name, binding in masks:
        is_given = not binding.absent and not binding.keeps_all
        refines = any((name, value) in refinements for value in binding.needs())
        if name not in lacking or not is_given or refines:
            continue
        # An optional mask only tells padding, which only a tensor can hold.
        if not lacking[name].binding.spec.optional or any(binding.needs()):
            raise AssemblyError(
                f"{lacking[name].call.label} has no {name}, but step {call.path} takes it from "
                f"{binding}. Set it for all steps with masks.{name}=SOURCE, or say "
                f"masks.{name}=all."
            )
