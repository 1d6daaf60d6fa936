"""Dictionaries of tensors in memory, which serve wherever a file of them does."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import torch
from torch import Tensor

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.formats import DTYPES, DTYPES_BY_NAME, Contents

MAX_ENTRIES = 500_000
MAX_NAME_LENGTH = 1000


class StateDict:
    """A caller's `state_dict`, or a training checkpoint around one. `name` is for messages."""

    def __init__(self, given: Mapping[Any, Any], name: str) -> None:
        self.name = name
        entries = [(scope, key, _from_numpy(value)) for scope, key, value in leaves(given)]
        # Beside the dictionary with the most tensors, a checkpoint may hold anything: an epoch.
        counts = Counter(scope for scope, _, value in entries if isinstance(value, Tensor))
        for scope, key, value in entries:
            if isinstance(value, Tensor):
                if value.is_meta:
                    raise AssemblyError(f"{key} in {name} is on the meta device: it has no values.")
            elif counts[scope] == max(counts.values(), default=0) and "_extra_state" not in key:
                raise AssemblyError(
                    f"{key} in {name} must be a tensor, not {type(value).__name__}."
                )
        if not counts:
            raise AssemblyError(f"There is no tensor in {name}.")
        self.tensors = {key: x.detach() for _, key, x in entries if isinstance(x, Tensor)}
        self.contents = contents_of({key: value for _, key, value in entries})

    def release(self) -> None:
        """Forget the tensors, so that whatever still names this does not keep them alive."""
        self.tensors, self.contents = {}, Contents({}, {})

    def __repr__(self) -> str:
        return self.name


def as_state_dicts(value: Any, key: str) -> Any:
    """The value of a config's `key`, with a `StateDict` in place of each dictionary of tensors."""
    if isinstance(value, list | tuple):
        return [as_state_dicts(item, f"{key}[{number}]") for number, item in enumerate(value)]
    # An override such as weights.0=FILE is a dictionary too.
    if not isinstance(value, Mapping) or any(_is_item(*item) for item in value.items()):
        return value
    return StateDict(value, f"the state_dict given as {key}")


def contents_of(entries: Mapping[str, Any]) -> Contents:
    """The shapes of the tensors, and the numbers beside them as metadata."""
    tensors = {
        name: (tuple(value.shape), value.dtype if _is_plain(value) else None)
        for name, value in entries.items()
        if isinstance(value, Tensor)
    }
    return Contents(tensors, {k: v for k, v in entries.items() if isinstance(v, int | float)})


def leaves(nested: Mapping[Any, Any]) -> Iterator[tuple[str, str, Any]]:
    """Each value of nested dictionaries, after its dictionary's name and its own, with dots."""
    queue, visited = deque([("", nested)]), 0
    while queue:
        prefix, mapping = queue.popleft()
        visited += len(mapping)
        if visited > MAX_ENTRIES or len(prefix) > MAX_NAME_LENGTH:
            raise ValueError("its dictionaries are too large, or contain themselves")
        for key, value in mapping.items():
            if not isinstance(key, str | int):
                continue
            if isinstance(value, dict):
                queue.append((f"{prefix}{key}.", value))
            else:
                yield prefix, f"{prefix}{key}", value


def _is_item(key: Any, value: Any) -> bool:
    return str(key).isdigit() and isinstance(value, str | None)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.dtype in DTYPES.values() and tensor.layout == torch.strided and not tensor.is_meta


def _from_numpy(value: Any) -> Any:
    if isinstance(value, numpy.ndarray) and value.dtype.name in DTYPES_BY_NAME:
        return torch.from_numpy(value.astype(value.dtype.name))
    return value
