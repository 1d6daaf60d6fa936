"""A published block as our parameters, with the options that give upstream's result."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from biotorch_assembly.errors import AssemblyError, prefixed
from biotorch_assembly.files.checkpoints.blocks import Block
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.tensors import Header, TensorSource
from biotorch_assembly.ops.declare.axes import Axes, Size, sizes_of
from biotorch_assembly.ops.declare.declaration import REGISTERED

HEADS = "H"


@dataclass
class ModelConfig:
    """What a checkpoint says of its model: in a pickle itself, or in a config.json beside it."""

    values: Callable[[str], Any] = lambda key: None
    origin: str = ""
    files: list[Path] = field(default_factory=list)

    def number(self, key: str) -> int | float | None:
        key, _, divisor = key.partition("/")
        value = self.values(key)
        if value is None:
            return None
        if type(value) not in (int, float) or not math.isfinite(value):
            raise AssemblyError(f"{self.origin}: {key} must be a number, not {value!r:.80}.")
        return value // int(divisor) if divisor else value


def model_config(block: Block, metadata: Mapping[TensorSource, Mapping[str, Any]]) -> ModelConfig:
    file = block.names.headers[min(block.needed - set(block.missing))].source
    assert file
    if not any(part.stated("config") for part in block.parts.values()):
        return ModelConfig()
    if not (model_type := block.names.table.model_type):
        return ModelConfig(metadata[file].get, file.name)
    if not isinstance(file, Path):
        return ModelConfig()
    beside = file.with_name("config.json")
    document = read_document(beside)[0] if beside.is_file() else {}
    if not document or document.get("model_type", model_type) != model_type:
        return ModelConfig()

    def inner(mapping: Any, key: str) -> Any:
        return mapping.get(key) if isinstance(mapping, Mapping) else None

    return ModelConfig(lambda key: reduce(inner, key.split("."), document), str(beside), [beside])


class OpParameters:
    """The tensors of one op in a block, to be reshaped as that op declares them."""

    def __init__(self, block: Block, config: ModelConfig) -> None:
        op = REGISTERED[block.entry.runs_as[0]]
        self.op, self.block, self.config = op, block, config
        stated = {name: config.number(key) for name, key in block.stated("config").items()}
        stated = {name: value for name, value in stated.items() if value is not None}
        self._configured_heads = stated.pop("heads", None)
        self.options = block.stated("options") | stated
        self._stored = block.tensors()
        defaults = {name: default for name, (_, default) in op.option_fields.items()}
        self._specs = op.signature(defaults | self.options).held_by("parameters")

    @property
    def undecided(self) -> dict[str, list[Any]]:
        """Options that only the block's name could tell, and did not, with their choices."""
        undecided: dict[str, list[Any]] = {}
        for changes in self.block.entry.when.values():
            for name, value in changes.get("options", {}).items():
                if name not in self.options:
                    undecided.setdefault(name, []).append(value)
        return undecided

    @cached_property
    def fuses_heads(self) -> bool:
        return any(len(h.shape) < len(self._specs[n].axes.split()) for n, h in self._stored.items())

    def heads(self, declared: Mapping[str, int]) -> Size | None:
        """The head count that the block or the `declared` sizes give, if a shape needs one."""
        if not self.fuses_heads:
            return None
        with prefixed(self.block.label):
            axes = self.axes(None)
            if (count := self._configured_heads) is not None:
                axes.bind("heads", HEADS, Size(int(count), f"the config in {self.config.origin}"))
            for name, size in declared.items():
                axes.bind(name, self.op.sizes[name], Size(size, f"{name}={size}"))
            self._match(axes)
        return axes.size(HEADS) or self.released_heads()

    def required_heads(self, fields: Mapping[str, Any], key: str) -> Size | None:
        """As `heads`, given a step's fields, but it asks for `key` if nothing tells."""
        heads = self.heads({name: fields[name] for name in self.op.sizes if fields.get(name)})
        if self.fuses_heads and not heads:
            raise AssemblyError(
                f"{self.block.label} keeps its heads in one matrix, and its sizes are not the "
                f"published ones, so nothing tells their number. Say {key}=N."
            )
        return heads

    def require_decided(self, chosen: Collection[str], key: str) -> None:
        for name, values in self.undecided.items():
            if name not in chosen:
                choices = " or ".join(f"{key}{name}={value}" for value in values)
                raise AssemblyError(
                    f"The names of {self.block.label} do not tell its {name}. Say {choices}"
                )

    def axes(self, heads: Size | None) -> Axes:
        axes = Axes(self.op.even)
        if heads:
            axes.bind("heads", HEADS, heads)
        self._match(axes)
        return axes

    def parameters(self, heads: Size | None) -> dict[str, Header]:
        with prefixed(self.block.label):
            axes = self.axes(heads)
            shapes = {name: axes.shape(self._specs[name].axes) for name in self._stored}
        return {name: h.transformed("reshape", shapes[name]) for name, h in self._stored.items()}

    def _match(self, axes: Axes) -> None:
        # Twice, since a later tensor may give the factor that an earlier one's product needs.
        for name, header in [*self._stored.items()] * 2:
            pattern = self._specs[name].axes
            if len(header.shape) < len(pattern.split()):
                pattern = re.sub(rf"\b{HEADS} ", f"{HEADS}*", pattern)
            elif len(header.shape) > len(pattern.split()):
                pattern = re.sub(r"^(\w+)\*", r"\1 ", pattern)
            owner = f"{header.label}, transposed" if ("t",) in header.transforms else header.label
            axes.match(header.name, pattern, sizes_of(header.shape, owner))

    def released_heads(self) -> Size | None:
        for sizes in self.block.entry.released_sizes:
            heads = Size(sizes[HEADS], "the published model, whose other sizes match")
            try:
                axes = self.axes(heads)
            except AssemblyError:
                continue
            if axes.lengths(" ".join(sizes)) == list(sizes.values()):
                return heads
        return None
