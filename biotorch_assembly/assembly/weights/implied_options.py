"""Give the steps the options that their parameters call for, unless the user set them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.assembly.weights.saved_options import as_json
from biotorch_assembly.assembly.weights.selection import Selection
from biotorch_assembly.errors import AssemblyError, listing


def apply_options(root: Step, selections: Sequence[Selection]) -> tuple[Step, list[str]]:
    """The steps, and notes on what each takes and on where the user overrules a file."""
    steps, notes = {step.key: step for step in root.walk()}, []
    changes: dict[str, dict[str, Any]] = defaultdict(dict)
    for selection in selections:
        said, origins = {}, {}
        for (key, name), (value, origin) in selection.options.items():
            step = steps[key]
            if not step.op and isinstance(value, list):  # An order, of the steps that are left.
                value = [each for each in dict.fromkeys(map(str, value)) if each in step.steps]
            if (own := as_json(step.options).get(name, vars(step.fields)[name])) == value:
                continue
            if name in step.chosen:
                notes.append(
                    f"{key}{name}={_typed(own)} is set, where {origin} has {_typed(value)}."
                )
                continue
            changes[key][name] = origins[origin] = value
            said[name] = _typed(value) if name in step.options else f"{value} (from {origin})"
        if source := selection.block_label or listing(origins):
            user = f"{selection.key[:-1]} takes" if selection.key else "Taking"
            settings = ", ".join(f"{name}={text}" for name, text in said.items())
            notes.append(f"{user} {source}, with {settings}." if said else f"{user} {source}.")
        notes += selection.notes
    return _changed(root, changes, {key for each in selections for key in each.options}), notes


def _changed(step: Step, changes: Mapping[str, Any], implied: set[tuple[str, str]]) -> Step:
    fields = step.fields
    if options := changes.get(step.key):
        try:
            values = fields.model_dump(exclude_none=True) | options
            fields = fields.model_validate(values, strict=False)  # JSON has no enum or tuple.
        except ValidationError as error:
            first = error.errors()[0]
            raise AssemblyError(
                f"The checkpoint's config gives {step.key}{first['loc'][0]}="
                f"{first['input']!r:.80}: {first['msg']}."
            ) from None
    steps = {name: _changed(inner, changes, implied) for name, inner in step.steps.items()}
    own = frozenset(name for name in step.options if (step.key, name) in implied)
    return replace(step, fields=fields, steps=steps, implied=own).in_order()


def _typed(value: Any) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)
