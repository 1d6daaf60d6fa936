"""Words for the mistakes in a config: the keys that lead to each, and what to type instead."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from biotorch_assembly.assembly.config.registry import all_ops
from biotorch_assembly.assembly.config.schema import (
    PipelineFields,
    Settings,
    StepFields,
    keys_of,
    op_fields,
)
from biotorch_assembly.assembly.config.sources import SOURCES, Strict
from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.errors import listing, suggest
from biotorch_assembly.ops.declare.declaration import REGISTERED, Op

Mistake = tuple[Sequence[object], str]


def explain(error: ValidationError, model: type[Strict], top: bool) -> Iterator[Mistake]:
    for detail in error.errors():
        keys, owner = _follow(detail["loc"], model)
        given: Any = detail["input"]
        if detail["type"] == "extra_forbidden":
            yield keys, unknown_key(keys[-1], owner, top and owner is model)
        elif detail["type"] == "union_tag_invalid":
            yield (*keys, "source"), f"No such source. {suggest(given['source'], SOURCES)}"
        elif detail["type"] == "union_tag_not_found":
            yield keys, f"Name a source as well. Choose from: {listing(SOURCES, most=24)}."
        elif keys == ["weights"] and detail["type"] == "list_type":
            yield keys, f"Name files or `random`, or give a state_dict, not {given!r:.80}."
        elif keys == ["steps"] and model is PipelineFields:
            yield keys, 'Write a mapping of named steps, such as {"first": {"op": "transition"}}.'
        elif keys == ["device"]:
            yield keys, f"Say cpu, cuda or cuda:N, not {given!r:.80}."
        elif detail["type"] == "missing":
            yield keys, "This key is required."
        else:
            yield keys, f"{detail['msg']}, not {given!r:.80}."


def unknown_key(key: object, model: type[Strict], top: bool) -> str:
    # The step's own keys lead, since a long list is cut short.
    known = sorted(keys_of(model), key=keys_of(StepFields).__contains__)
    known += [name for name in keys_of(Settings) if top and name != "$schema"]
    owners = [op.name for op in all_ops().values() if key in keys_of(op_fields(op))]
    if key in keys_of(Settings):
        return "This holds for a whole run, so it belongs at the top level."
    if owners and model is PipelineFields:
        return f"A pipeline has no such option. Set it on a step, as in steps.NAME.{key}."
    if owners and "op" in known:
        own = [name for name in keys_of(model) if name not in ("op", *keys_of(StepFields))]
        return (
            f"{model.__name__} has no such option, though {listing(owners, most=2)} "
            f"{'has' if len(owners) == 1 else 'have'}. Its own are: {listing(own, most=24)}."
        )
    return f"Unknown key. {suggest(key, known)}"


def misnamed_tensors(
    values: Mapping[str, Any], known: Mapping[str, Collection[str]], owner: str
) -> Iterator[Mistake]:
    """Keys of `masks`, `read`, `write` and `add` that no mode of the step could use."""
    for field in ("masks", "read", "write", "add"):
        entries = values.get(field)
        for name, target in entries.items() if isinstance(entries, Mapping) else ():
            if field in known and name not in known[field]:
                advice = suggest(name, sorted(known[field]))
                yield (field, name), f"{owner} has no such tensor. {advice}"
            elif field in ("write", "add") and ("." in str(target) or not target):
                yield (field, name), "Choose a name without dots: those name the results of steps."


def op_tensors(op: Op) -> dict[str, Collection[str]]:
    signature = op.any_mode
    return {
        "masks": signature.held_by("masks", "structure"),
        "read": signature.held_by("activations", "masks", "structure"),
        "write": signature.results,
        "add": [name for name, spec in signature.results.items() if spec.kind == "float"],
    }


def pipeline_tensors(pipeline: Step) -> dict[str, Collection[str]]:
    steps = list(pipeline.walk())[1:]
    renamed = {name for step in steps for name in step.fields.read.values()}
    read = {name for step in steps if step.op for name in op_tensors(step.op)["read"]}
    read |= {name for step in steps for name in step.fields.add.values()}
    for step in pipeline.walk():
        parts = (part for source in step.fields.masks.values() for part in source.parts())
        read |= {part.tensor_name for part in parts if part.tensor_name}
        read |= {*(step.fields.initial or {}).values()} - {"zeros"}
        read |= {*(step.fields.per_round or {}).values()}
    # Any op's mask will do, so that removing or swapping a step leaves the config valid.
    masks = {n for op in REGISTERED.values() for n in op.any_mode.held_by("masks", "structure")}
    return {"masks": masks | renamed, "read": read | renamed}


def _follow(location: Sequence[object], model: type[Strict]) -> tuple[list[object], type[Strict]]:
    """Pydantic's location without the tags of mask sources, and the model of its last key."""
    if location[0] == "example" and len(location) > 1:
        example: Any = model.model_fields["example"].annotation
        return list(location), example
    if location[0] != "masks":
        return list(location), model
    keys = list(location[:2])
    for position, key in enumerate(location[2:], 2):
        if key in SOURCES and position < len(location) - 1:
            model = SOURCES[str(key)]
        else:
            keys.append(key)
    return keys, model
