"""All that one `weights` names, opened once: files, model folders and `state_dict`s."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from biotorch_assembly.errors import listing
from biotorch_assembly.files.checkpoints.recognition import BlockFinder
from biotorch_assembly.files.checkpoints.shards import files_of
from biotorch_assembly.files.checkpoints.weight_sets import USUAL_KEYS, set_keys, within_set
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
    def last_parts(self) -> set[str]:
        """How the tensors' names end, such as `weight` or `w_q`."""
        return {name.rpartition(".")[2] for name in self.headers}

    @cached_property
    def has_wrapper(self) -> bool:
        """Whether any tensor lies under a key that training code uses, such as `state_dict`."""
        return any(name.startswith(USUAL_KEYS) for name in self.headers)

    @cached_property
    def weight_sets(self) -> dict[str, "Checkpoint"]:
        """The copies of the model, if there are several. The one to predict with leads."""
        sets = {
            key: replace(self, headers=within_set(self.headers, key), weight_set=key)
            for key in (set_keys(self.headers) if self.has_wrapper else ())
        }
        # OpenFold predicts with its averaged weights, and Boltz does not.
        blocks = next(iter(sets.values())).blocks.find() if sets else []
        preferred = {key for block in blocks for key in block.names.table.wrappers[:1]}
        return {key: sets[key] for key in sorted(sets, key=lambda key: key not in preferred)}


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
