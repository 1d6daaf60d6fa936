"""Warn about inputs, steps and config keys that have no effect."""

from collections.abc import Iterator, Sequence

from biotorch_assembly.assembly.config.sources import Auto
from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.graph.nodes import Graph, Mask, Value, distinct_masks, steps_of
from biotorch_assembly.errors import listing


def without_effect(
    config: Config, graph: Graph, skipped: Sequence[str], unread: Sequence[Value]
) -> Iterator[str]:
    steps = steps_of(graph.nodes)
    ops = {node.op.declaration for node in steps}
    of_other_modes = {name for op in ops for name in op.any_mode.held_by("activations")}
    if names := [value.name for value in unread if value.name not in of_other_modes]:
        yield f"No step reads {listing(names)} from the inputs."

    if skipped:
        yield (
            f"Skipped, since no output depends on them: {listing(skipped)}. A step has an effect "
            "through `add`, `write` or `outputs`."
        )

    masks = distinct_masks(steps)
    applied = {key for mask in masks for key in _applied_keys(mask)}
    for step in config.root.walk():
        for name, source in step.fields.masks.items():
            if not isinstance(source, Auto) and (key := f"{step.key}masks.{name}") not in applied:
                yield f"{key} has no effect: each step has its own, or no such mask."

    for mask, (node, _) in masks.items():
        if (rate := mask.spec.dropout) and node.options[rate] and not mask.is_drawn:
            yield (
                f"{node.op.step.key}{rate}={node.options[rate]} draws nothing, since the mask is "
                f"given as {mask.text}. It only rescales what that mask keeps."
            )

    if missing := [name for name in config.settings.outputs or () if name not in graph.outputs]:
        yield f"No step makes {listing(missing)} any more, so it is left out of the outputs."


def _applied_keys(mask: Mask) -> Iterator[str]:
    yield mask.key
    if mask.within:
        yield from _applied_keys(mask.within)
    if mask.inherited and any(isinstance(part, Auto) for part in mask.source.parts()):
        yield from _applied_keys(mask.inherited)
