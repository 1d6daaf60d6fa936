"""Keep a model's options, such as a direction, with its parameters when those are saved."""

import json
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from pydantic_core import to_jsonable_python
from torch import Tensor, nn

from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.files.checkpoints.stored_options import (
    OPTIONS_KEY,
    is_option,
    option_name,
    parse_option,
)
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.shipped import pipeline_configs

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


def options_of_trunk_step(path: str, step: Step) -> Options:
    """What the shipped trunk's step of that name is, for a file that states no options."""
    usual = _trunk_steps().get(path[:-1].rpartition(".")[2], {})
    is_alike = step.op and usual.get("op") == step.op.name
    return {key: usual[key] for key in step.options if key in usual and is_alike}


@cache
def _trunk_steps() -> dict[str, Options]:
    return read_document(pipeline_configs()["pair_trunk"])[0]["steps"]


def keep_options(module: nn.Module, step: Step, like: Tensor) -> None:
    """Put into the module's `state_dict` each option that was set, implied or is no default."""
    options, fields = model_options(step), step.op.option_fields if step.op else {}
    unusual = {key for key, (_, default) in fields.items() if step.options[key] != default}
    by_name = options_of_trunk_step(step.key, step)
    unusual |= {key for key, value in by_name.items() if options[key] != value}
    for key in sorted(options.keys() & (step.chosen | step.implied | unusual)):
        module.register_buffer(option_name(key, options[key]), like.new_empty(0))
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
        path, key, value = parse_option(name)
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
