"""An absent mask has a default, unless something suggests that the user meant another."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from biotorch_assembly.assembly.config.sources import MsaColumns, Named, Outer, Window, describe
from biotorch_assembly.assembly.graph.nodes import Mask, Node, StepOp, Value, distinct_masks
from biotorch_assembly.assembly.graph.shapes import Shapes
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.ops.declare.axes import ANY_AXES, Axes


class _Use(NamedTuple):
    node: Node[StepOp]
    axes: Axes
    name: str
    mask: Mask


def review_absent_masks(
    steps: Sequence[Node[StepOp]], shapes: Shapes, unread: Sequence[Value]
) -> list[str]:
    """Notes on what stands in for absent masks, or a question as an error."""
    uses = [
        _Use(node, shapes.axes(node), name, mask)
        for mask, (node, name) in distinct_masks(steps).items()
        if not mask.padding_of
    ]
    names = {use.name for use in uses}
    suspects = [
        value
        for value in unread
        if (value.kind == "mask" or "mask" in value.name.lower()) and value.name not in names
    ]
    absent = [use for use in uses if use.mask.absent]
    _refuse_unread_masks([use for use in absent if use.mask.spec.kind == "mask"], suspects)
    _refuse_sources_over_absent_masks(uses, suspects)
    _refuse_masks_of_other_steps(absent, uses, steps)
    return [f"{use.name} is not in the inputs, so it is {_stand_in(use.mask)}." for use in absent]


def _stand_in(mask: Mask) -> str:
    if isinstance(mask.source, MsaColumns):
        return f"True but for the residues whose whole column of {mask.source.of} is False"
    return "all True" if mask.keeps_all else mask.text.removesuffix(" (absent)")


def _refuse_unread_masks(absent: list[_Use], suspects: list[Value]) -> None:
    fits = [(use, value) for use in absent for value in suspects if _as_source(use, value)]
    if not suspects or (not fits and all(use.mask.spec.optional for use in absent)):
        return
    names = list(dict.fromkeys(use.name for use in absent))
    advice = "Its shape fits no such mask."
    if fits:
        use, value = max(fits, key=lambda f: SequenceMatcher(None, f[0].name, f[1].name).ratio())
        advice = f"To use it, say 'masks.{use.name}={_as_source(use, value)}'."
    raise AssemblyError(
        f"The inputs have no {' and no '.join(names)}, but they hold "
        f"{listing(value.name for value in suspects)}, which no step reads. {advice} "
        f"For all True, say {' '.join(f'masks.{name}=all' for name in names)}."
    )


def _refuse_sources_over_absent_masks(uses: list[_Use], suspects: list[Value]) -> None:
    """A source must not switch on what a mask under another name excludes."""
    for use in uses if suspects else ():
        parts, key = list(use.mask.parts()), use.mask.key
        states_padding = not use.mask.spec.short_axes and any(
            isinstance(source, Named | Outer) for part in parts for source in part.source.parts()
        )
        if not key or states_padding or not any(part.absent for part in parts):
            continue
        for value in suspects:
            if source := _as_source(use, value):
                advice = f"'{key}={{source:and,of:[{source},{describe(use.mask.source)}]}}'"
                if source == value.name:
                    advice = f"{key.rpartition('masks.')[0]}read.{use.name}={value.name}"
                raise AssemblyError(
                    f"The inputs have no {use.name}, but they hold {value.name}, which no step "
                    f"reads. If {key} should stay within it, say {advice}. If not, combine that "
                    "source with `all` by `and`."
                )


def _as_source(use: _Use, value: Value) -> str | None:
    """How a tensor of that shape could serve as the mask."""
    spec = use.mask.spec

    def fits(pattern: str) -> bool:
        return value.header is not None and value.header.shape == tuple(use.axes.lengths(pattern))

    if fits(spec.axes) or (spec.short_axes and fits(spec.short_axes)):
        return value.name
    terms = spec.axes.split()
    per_residue = spec.real and fits(f"{terms[0]} {terms[-1]}")
    return f"{{source:outer,of:{value.name}}}" if per_residue else None


def _refuse_masks_of_other_steps(
    absent: list[_Use], uses: list[_Use], steps: Sequence[Node[StepOp]]
) -> None:
    lacking = {
        use.name: use
        for use in sorted(absent, key=lambda use: not use.mask.spec.optional)
        if use.mask.spec.axes != ANY_AXES and not isinstance(use.mask.source, Window)
    }
    # What a step makes from the absent mask itself, such as `usable` from `valid`, is no rival.
    made_from = {value: node.op.masks for node in steps for value in node.outputs.values()}
    for node, _, name, mask in uses:
        if name not in lacking or mask.absent or mask.keeps_all:
            continue
        origins = (made_from.get(value, {}).get(name) for value in mask.needs)
        refines = any(origin and origin.absent for origin in origins)
        # An optional mask only tells padding, which only a tensor can hold.
        if not refines and (mask.needs or not lacking[name].mask.spec.optional):
            raise AssemblyError(
                f"{lacking[name].node.label} has no {name}, but step {node.path} takes it from "
                f"{mask.text}. Set it for all steps with masks.{name}=SOURCE, or say "
                f"masks.{name}=all."
            )
