"""JSON and YAML files as plain data. Nothing in one is evaluated."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.existing import require_content

MAX_BYTES = 8_000_000
MAX_YAML_VALUES = 500_000
MAX_DEPTH = 100

Place = tuple[str, ...]


def read_document(file: Path) -> tuple[dict[str, Any], list[tuple[Place, str]]]:
    """The mapping in a file, and each place where it says something twice or is not plain data."""
    require_content(file)
    if file.stat().st_size > MAX_BYTES:
        raise AssemblyError(f"{file} is over {MAX_BYTES // 10**6} MB, the limit for JSON and YAML.")
    try:
        if file.suffix.lower() in (".yaml", ".yml"):
            document = yaml.load(_without_tabs(file.read_bytes()), _Loader)
        else:
            document = json.loads(file.read_bytes(), object_pairs_hook=_json_mapping)
        problems = list(_problems(document, (), set()))
    except RecursionError:
        raise AssemblyError(
            f"{file} cannot be parsed: it is nested over {MAX_DEPTH} deep, or contains itself."
        ) from None
    except (ValueError, OSError, yaml.YAMLError) as error:
        raise AssemblyError(f"{file} cannot be parsed: {error}") from None
    if not isinstance(document, dict):
        raise AssemblyError(f'{file} must hold a mapping, such as {{"op": "transition"}}.')
    return document, problems


def _without_tabs(text: bytes) -> bytes:
    """YAML forbids tabs for indenting, and PyYAML also between words. People type both."""
    # With both kinds of indentation, the nesting would depend on the width of a tab.
    if not re.search(rb"^ +[^\s#]", text, re.MULTILINE):
        text = re.sub(rb"^\t+", lambda tabs: b"  " * len(tabs[0]), text, flags=re.MULTILINE)
    return re.sub(rb"(?<=[:,-])\t+|(?<!\t)\t+(?=#|\r?$)", b" ", text, flags=re.MULTILINE)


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
    """Safe YAML that notes repeated keys and reads numbers as YAML 1.2 does."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _expanded_size(node, {}) > MAX_YAML_VALUES:
            raise ValueError(f"with its aliases it has over {MAX_YAML_VALUES:,} values")
        return super().construct_document(node)


def _expanded_size(node: yaml.Node, known: dict[int, int]) -> int:
    if id(node) not in known:
        inner = [] if isinstance(node, yaml.ScalarNode) else node.value
        inner = chain.from_iterable(inner) if isinstance(node, yaml.MappingNode) else inner
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in inner)
    return known[id(node)]


def _yaml_number(loader: yaml.SafeLoader, node: Any) -> int | float | str:
    """YAML 1.1 reads 010 as 8, and 1:30 as 90."""
    text = loader.construct_scalar(node)
    if ":" in text:
        return text
    if node.tag.endswith("float"):
        return loader.construct_yaml_float(node)
    digits = text.replace("_", "")
    return int(digits, 0 if re.search("[box]", digits) else 10)


_Loader.add_constructor("tag:yaml.org,2002:map", _yaml_mapping)
_Loader.add_constructor("tag:yaml.org,2002:int", _yaml_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _yaml_number)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"[-+]?[0-9]+$|0o[0-7]+$"), list("-+0")
)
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
    if len(place) > MAX_DEPTH:
        raise RecursionError
    seen.add(id(value))
    if isinstance(value, _Mapping):
        yield from (((*place, key), "Duplicate key. Keep one.") for key in value.repeated)
    for key, inner in value.items() if isinstance(value, _Mapping) else enumerate(value):
        yield from _problems(inner, (*place, str(key)), seen)
