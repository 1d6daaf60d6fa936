"""JSON and YAML files as plain data. Nothing in one is evaluated."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.existing import require_file

Place = tuple[str, ...]


def read_document(file: Path) -> tuple[dict[str, Any], list[tuple[Place, str]]]:
    """The mapping in a file, and each place where it says something twice or is not plain data."""
    require_file(file)
    try:
        if file.suffix.lower() in (".yaml", ".yml"):
            document = yaml.load(file.read_bytes(), _Loader)
        else:
            document = json.loads(file.read_bytes(), object_pairs_hook=_json_mapping)
        problems = list(_problems(document, (), set()))
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise AssemblyError(f"{file} cannot be parsed: {error}") from None
    if not isinstance(document, dict):
        raise AssemblyError(f'{file} must hold a mapping, such as {{"op": "transition"}}.')
    return document, problems


class _Mapping(dict[str, Any]):
    """A mapping that remembers the keys that its file gave more than once."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]], written_keys: Iterable[str]) -> None:
        super().__init__((str(key), value) for key, value in pairs)
        self.repeated = [key for key, count in Counter(written_keys).items() if count > 1]


def _json_mapping(pairs: list[tuple[str, Any]]) -> _Mapping:
    return _Mapping(pairs, (key for key, _ in pairs))


def _yaml_mapping(loader: yaml.SafeLoader, node: Any) -> _Mapping:
    # Taken first, since constructing merges in the keys of `<<`, which may be overridden.
    written = [str(key.value) for key, _ in node.value]
    return _Mapping(loader.construct_mapping(node, deep=True).items(), written)


class _Loader(yaml.SafeLoader):
    """Safe YAML that notes repeated keys and, like YAML 1.2, reads `1e-7` as a number."""


_Loader.add_constructor("tag:yaml.org,2002:map", _yaml_mapping)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def _problems(value: Any, place: Place, seen: set[int]) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str) and "${" in value:
        yield place, "A config file is data, so ${...} is not evaluated. Write the value itself."
    if isinstance(value, str) and "\0" in value:
        raise ValueError(f"{'.'.join(place)} holds a NUL character")
    if not isinstance(value, _Mapping | list) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, _Mapping):
        yield from (((*place, key), "Duplicate key. Keep one.") for key in value.repeated)
    for key, inner in value.items() if isinstance(value, _Mapping) else enumerate(value):
        yield from _problems(inner, (*place, str(key)), seen)
