"""All that one `weights` names, opened once: files, model folders and `state_dict`s."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from biotorch_assembly.errors import AssemblyError, listing, suggest
from biotorch_assembly.files.checkpoints.names import unwrapped
from biotorch_assembly.files.checkpoints.recognition import BlockFinder
from biotorch_assembly.files.checkpoints.shards import files_of
from biotorch_assembly.files.checkpoints.weight_sets import (
    USUAL_KEYS,
    named_set,
    set_keys,
    within_set,
)
from biotorch_assembly.files.tensors import Header, TensorSource, joined_headers, read_contents


@dataclass(frozen=True, eq=False)
class Checkpoint:
    headers: dict[str, Header]
    metadata: dict[TensorSource, Mapping[str, Any]]
    """For each file: its metadata, or the numbers that a pickle holds beside its tensors."""
    label: str
    weight_set: str = ""
    """The key of this copy of the model, in a file that has several."""

    @cached_property
    def blocks(self) -> BlockFinder:
        return BlockFinder(self.headers)

    @cached_property
    def has_wrapper(self) -> bool:
        """Whether any tensor lies under a key that training code uses, such as `state_dict`."""
        return any(name.startswith(USUAL_KEYS) for name in self.headers)

    @cached_property
    def weight_sets(self) -> dict[str, Checkpoint]:
        """The copies of the model, if there are several. The one to predict with leads."""
        sets = {
            key: replace(self, headers=within_set(self.headers, key), weight_set=key)
            for key in (set_keys(self.headers) if self.has_wrapper else ())
        }
        # OpenFold predicts with its averaged weights, and Boltz does not.
        blocks = next(iter(sets.values())).blocks.find() if sets else []
        preferred = {key for block in blocks for key in block.names.table.wrappers[:1]}
        return {key: sets[key] for key in sorted(sets, key=lambda key: key not in preferred)}

    def one_set(self, prefix: str | None, key: str) -> tuple[Checkpoint, str | None, str]:
        """The copy that `prefix` names and the rest of that prefix, or the first with a note."""
        if found := named_set(prefix or "", self.weight_sets):
            return self.weight_sets[found[0]], found[1] or None, ""
        first, *others = self.weight_sets
        other = f"{others[0]}.{prefix}" if prefix else others[0]
        note = (
            f"{self.label} holds several sets of weights. This takes {first}, and not "
            f"{listing(others)}. For that, say {key}prefix={other}."
        )
        return self.weight_sets[first], prefix, note

    def under(self, prefix: str, key: str, wrappers: Sequence[str]) -> dict[str, Header]:
        """The tensors whose names start with a wrapper, if any do, and `prefix`, without those."""
        headers = unwrapped(self.headers, wrappers) if self.has_wrapper else self.headers
        if not prefix:
            return dict(headers)
        if found := {n.removeprefix(prefix): h for n, h in headers.items() if n.startswith(prefix)}:
            return found
        scopes = dict.fromkeys(name.rpartition(".")[0] for name in headers if "." in name)
        raise AssemblyError(
            f"{key}prefix={prefix[:-1]} starts no name in {self.label}. "
            f"{suggest(prefix[:-1], scopes)} To take the whole file, say {key}prefix=null."
        )


def open_checkpoint(sources: Sequence[TensorSource]) -> Checkpoint:
    contents = [(file, read_contents(file)) for source in sources for file in files_of(source)]
    headers = joined_headers(contents)
    # safetensors' `save_model` stores tied tensors once, and their other names in the metadata.
    for _, (tensors, metadata) in contents:
        for name, stored_as in metadata.items():
            if stored_as in tensors:
                headers.setdefault(name, headers[stored_as])
    by_file = {file: each.metadata for file, each in contents}
    return Checkpoint(headers, by_file, listing(map(str, sources)))
