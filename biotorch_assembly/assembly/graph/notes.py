"""Notes on what a config says in vain, so that a slip does not pass for a null result."""

from collections.abc import Iterator, Sequence

from biotorch_assembly.assembly.config.sources import Auto
from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.run.program import Binding, Call, Program, Value
from biotorch_assembly.errors import listing


def without_effect(
    config: Config, calls: Sequence[Call], program: Program, unread: Sequence[Value]
) -> Iterator[str]:
    of_other_modes = {name for call in calls for name in call.op.any_mode.held_by("activations")}
    if names := [value.name for value in unread if value.name not in of_other_modes]:
        yield f"No step reads {listing(names)} from the inputs."

    running = set(program.calls)
    if skipped := [call.path for call in calls if call not in running]:
        yield (
            f"Skipped, since no output depends on them: {listing(skipped)}. A step has an effect "
            "through `add`, `write` or `outputs`."
        )

    bindings = (b for call in calls for b in call.masks.values() if isinstance(b, Binding))
    applied = {key for binding in bindings for key in _applied_keys(binding)}
    for step in config.root.walk():
        for name, source in step.fields.masks.items():
            if not isinstance(source, Auto) and (key := f"{step.key}masks.{name}") not in applied:
                yield f"{key} has no effect: each step has its own, or no such mask."

    for call in calls:
        for rate, mask in call.dropouts.items():
            if call.options[rate] and not mask.is_drawn:
                yield (
                    f"{call.step.key}{rate}={call.options[rate]} draws nothing, since the mask is "
                    f"given as {mask}. It only rescales what that mask keeps."
                )

    if missing := [name for name in config.settings.outputs or () if name not in program.outputs]:
        yield f"No step makes {listing(missing)} any more, so it is left out of the outputs."


def _applied_keys(binding: Binding) -> Iterator[str]:
    yield binding.key
    if binding.limit:
        yield from _applied_keys(binding.limit)
    if binding.inherited and any(isinstance(part, Auto) for part in binding.source.parts()):
        yield from _applied_keys(binding.inherited)
