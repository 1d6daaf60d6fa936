"""How a file of ours stores options that no parameter's name or shape tells, such as a direction.

A safetensors file holds them in its metadata. A `state_dict` has no metadata, so there each is the
name of an empty tensor, such as `trunk.0.tri_mul_in.direction=incoming`. Unlike a tensor's values,
its name survives casting and averaging.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pydantic import TypeAdapter, ValidationError

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.checkpoints.checkpoint import Checkpoint
from biotorch_assembly.files.checkpoints.names import without_rounds
from biotorch_assembly.files.tensors import Header, TensorSource, read_contents

OPTIONS_KEY = "biotorch_assembly.options"
"""In a file's metadata: JSON of each step's options, by its path without rounds."""

OptionsByPath = dict[str, dict[str, Any]]


def has_saved_options(file: Path) -> bool:
    with suppress(AssemblyError):
        return OPTIONS_KEY in read_contents(file).metadata
    return False


def take_options(
    checkpoint: Checkpoint, prefix: str, headers: dict[str, Header]
) -> list[tuple[str, OptionsByPath]]:
    """Remove the options from the `headers` under `prefix`. Returns what each file says."""
    files = [f for f in checkpoint.metadata if any(h.source == f for h in headers.values())]
    names: dict[TensorSource | None, list[str]] = defaultdict(list)
    for name in filter(is_option, [name for name in headers if "=" in name]):
        names[headers.pop(name).source].append(name)
    return [(f.name, _options_in(f, checkpoint.metadata[f], prefix, names[f])) for f in files]


def _options_in(
    file: TensorSource, metadata: Mapping[str, Any], prefix: str, names: Iterable[str]
) -> OptionsByPath:
    stored: OptionsByPath = defaultdict(dict)
    for path, key, value in map(parse_option, names):
        if stored[without_rounds(path)].setdefault(key, value) != value:
            raise AssemblyError(
                f"{file} gives {without_rounds(path)}{key} more than one value. All rounds of a "
                "step have the same options."
            )
    try:
        text = metadata.get(OPTIONS_KEY)
        in_metadata = TypeAdapter(OptionsByPath).validate_json(text) if text else {}
    except ValidationError:
        raise AssemblyError(f"{file} has damaged metadata. Convert it again.") from None
    start = without_rounds(prefix)
    for path, options in in_metadata.items():
        if path.startswith(start):
            stored[path.removeprefix(start)] |= options
    return stored


def is_option(name: str) -> bool:
    return "=" in name.rpartition(".")[2]


def option_name(key: str, value: Any) -> str:
    """The value is JSON, with a word left bare. A dot would read as the end of a module's name."""
    is_word = isinstance(value, str) and _decoded(value) == value
    text = value if is_word else json.dumps(value, separators=(",", ":"))
    return f"{key}=" + quote(text, safe='[]{}",:+').replace(".", "%2E")


def parse_option(name: str) -> tuple[str, str, Any]:
    """The path of its step with the rounds, its key and its value."""
    path, dot, entry = name.rpartition(".")
    key, _, text = entry.partition("=")
    return path + dot, key, _decoded(unquote(text))


def _decoded(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
