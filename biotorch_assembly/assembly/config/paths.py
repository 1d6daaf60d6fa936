"""The paths in a config, while it is still a plain document."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from biotorch_assembly.assembly.config.schema import RANDOM
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.existing import absolute_path

Document = dict[str, Any]
TENSOR_KEYS = ("inputs", "weights")


def file_paths(names: Sequence[Any], key: str) -> list[Any]:
    """The files, or `state_dict`s, that `inputs` or `weights` names: none for `random`."""
    if RANDOM in names and len(names) > 1:
        raise AssemblyError(f"{key} is either `random` or files, not both.")
    return [Path(name) if isinstance(name, str) else name for name in names if name != RANDOM]


def edit_steps(step: Any, edit: Callable[[Document, str], Document], key: str = "") -> Any:
    """With `edit` applied to each step and example. It also gets the key, such as `steps.a.`."""
    if not isinstance(step, Mapping):
        return step
    edited = edit(dict(step), key)
    if "example" in edited:
        edited["example"] = edit_steps(edited["example"], edit, f"{key}example.")
    if isinstance(steps := edited.get("steps"), Mapping):
        edited["steps"] = {n: edit_steps(s, edit, f"{key}steps.{n}.") for n, s in steps.items()}
    return edited


def with_paths(
    document: Mapping[str, Any], change: Callable[[str], str], keys: Collection[str] = TENSOR_KEYS
) -> Document:
    """With `change` applied to each path under `keys`, in every step and example."""

    def changed(key: str, value: Any) -> Any:
        if key in keys and isinstance(value, list):
            return [changed(key, item) for item in value]
        is_path = key in keys and isinstance(value, str) and value
        return change(value) if is_path and not (key in TENSOR_KEYS and value == RANDOM) else value

    return edit_steps(document, lambda step, _: {k: changed(k, v) for k, v in step.items()})


def with_absolute_paths(
    document: Document, file: Path | None = None, keys: Collection[str] = (*TENSOR_KEYS, "out")
) -> Document:
    return with_paths(document, lambda name: str(absolute_path(name, file)), keys)
