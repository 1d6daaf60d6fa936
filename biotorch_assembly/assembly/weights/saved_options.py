"""Options that no parameter's name or shape tells, such as a direction, kept with the parameters.

A file of ours holds them in its metadata. A `state_dict` has no metadata, so there each is the name
of an empty tensor, such as `trunk.0.tri_mul_in.direction=incoming`. Unlike a tensor's values, its
name survives casting and averaging.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python
from torch import Tensor, nn

from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.shipped import pipeline_configs
from biotorch_assembly.files.tensors import read_metadata

OPTIONS_KEY = "biotorch_assembly.options"
"""In a file's metadata: JSON of each step's options, by its path without rounds."""

Options = dict[str, Any]


def model_options(step: Step) -> Options:
    """A step's options as JSON values, without its sizes and its rate of dropout."""
    left_out = {*step.op.sizes, *step.op.dropout_rates} if step.op else set()
    return as_json({k: v for k, v in step.options.items() if k not in left_out})


def as_json(options: Mapping[str, Any]) -> Options:
    return to_jsonable_python(options, serialize_unknown=True)


def options_metadata(root: Step) -> dict[str, str]:
    steps = (step for step in root.walk() if step.op or "order" in step.chosen | step.implied)
    return {OPTIONS_KEY: json.dumps({root.path_to(step): model_options(step) for step in steps})}


def options_in_metadata(file: Path) -> dict[str, Options]:
    text = read_metadata(file).get(OPTIONS_KEY)
    try:
        return TypeAdapter(dict[str, Options]).validate_json(text) if text else {}
    except ValidationError:
        raise AssemblyError(f"{file} has damaged metadata. Convert it again.") from None


def has_saved_options(file: Path) -> bool:
    with suppress(AssemblyError):
        return OPTIONS_KEY in read_metadata(file)
    return False


def options_in_names(names: Iterable[str]) -> Iterator[tuple[str, str, Any]]:
    """For each name that states an option: its step's path with the rounds, its key and value."""
    for name in filter(is_option, names):
        path, dot, entry = name.rpartition(".")
        key, _, text = entry.partition("=")
        yield path + dot, key, _decoded(unquote(text))


def is_option(name: str) -> bool:
    return "=" in name.rpartition(".")[2]


def options_of_usual_step(name: str, step: Step) -> Options:
    """What a step of that name is in the shipped trunk, for a file that states no options."""
    usual = _trunk_steps().get(name, {})
    is_alike = step.op and usual.get("op") == step.op.name
    return {key: usual[key] for key in step.options if key in usual and is_alike}


@cache
def _trunk_steps() -> dict[str, Options]:
    return read_document(pipeline_configs()["pair_trunk"])[0]["steps"]


def keep_options(module: nn.Module, step: Step, like: Tensor) -> None:
    """Put into the module's `state_dict` each option that was set, implied or is no default."""
    options, fields = model_options(step), step.op.option_fields if step.op else {}
    unusual = {key for key, (_, default) in fields.items() if step.options[key] != default}
    by_name = options_of_usual_step(f".{step.key}".split(".")[-2], step)
    unusual |= {key for key, value in by_name.items() if options[key] != value}
    for key in sorted(options.keys() & (step.chosen | step.implied | unusual)):
        module.register_buffer(f"{key}={_encoded(options[key])}", like.new_empty(0))
    module.register_load_state_dict_pre_hook(partial(_compare_options, options, step.chosen))


def _compare_options(
    options: Options,
    chosen: frozenset[str],
    module: nn.Module,
    state: dict[str, Tensor],
    prefix: str,
    *arguments: Any,
) -> None:
    """Parameters without options load as they are, and an option that the user set wins."""
    errors: list[str] = arguments[-1]
    for name in [name for name in state if name.startswith(prefix) and is_option(name)]:
        ((path, key, value),) = options_in_names([name])
        if path != prefix:
            continue
        del state[name]
        if key not in chosen and options.get(key, value) != value:
            errors.append(
                f"{prefix[:-1] or 'The op'} was saved with {key}={value}, but this model has "
                f"{key}={options[key]}. Set {key} when you assemble it, or load through weights=."
            )
    own: Mapping[str, Tensor] = dict(module.named_buffers(recurse=False))
    state.update({prefix + name: buffer for name, buffer in own.items() if is_option(name)})


def _encoded(value: Any) -> str:
    """JSON, with a word left bare. A dot would read as the end of a module's name."""
    is_word = isinstance(value, str) and _decoded(value) == value
    text = value if is_word else json.dumps(value, separators=(",", ":"))
    return quote(text, safe='[]{}",:+').replace(".", "%2E")


def _decoded(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
