"""Edits to a config in its plain form, as a manifest or an experiment holds it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from biotorch_assembly.assembly.config.schema import RANDOM

Document = dict[str, Any]


def with_paths(
    document: Mapping[str, Any],
    change: Callable[[str], str],
    keys: Collection[str] = ("inputs", "weights"),
) -> Document:
    """With `change` applied to each path under `keys`, in every step and example."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value) if isinstance(value, str) and value != RANDOM else value

    return _in_each_step(
        document, lambda step: {k: changed(v) if k in keys else v for k, v in step.items()}
    )


def without_keys(document: Mapping[str, Any], keys: Collection[str]) -> Document:
    return _in_each_step(document, lambda step: {k: v for k, v in step.items() if k not in keys})


def flattened(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under the key by which the command line would set it."""
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _in_each_step(step: Any, edit: Callable[[Mapping[str, Any]], Document]) -> Any:
    if not isinstance(step, Mapping):
        return step
    edited = edit(step)
    if "example" in edited:
        edited["example"] = _in_each_step(edited["example"], edit)
    if isinstance(edited.get("steps"), Mapping):
        edited["steps"] = {name: _in_each_step(s, edit) for name, s in edited["steps"].items()}
    return edited
