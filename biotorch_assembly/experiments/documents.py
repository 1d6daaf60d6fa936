"""Edits to a config in its plain form, as a manifest or an experiment holds it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from biotorch_assembly.assembly.config.paths import Document as Document
from biotorch_assembly.assembly.config.paths import edit_steps


def without_keys(document: Mapping[str, Any], keys: Collection[str]) -> Document:
    return edit_steps(document, lambda step, _: {k: v for k, v in step.items() if k not in keys})


def flattened(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under the key by which the command line would set it."""
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
