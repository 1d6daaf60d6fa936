"""The table of named tensors, as each step sees it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from biotorch_assembly.assembly.config.sources import Auto, Source
from biotorch_assembly.assembly.graph.nodes import Value
from biotorch_assembly.errors import AssemblyError, listing, suggest
from biotorch_assembly.files.tensors import Header
from biotorch_assembly.ops.declare.signature import Kind


def kind_of(dtype: torch.dtype | None) -> Kind:
    if dtype == torch.bool:
        return "mask"
    return "float" if dtype is None or dtype.is_floating_point else "index"


class Inputs:
    """The run's input tensors. Without headers they are open: one appears when a step reads it.

    Open inputs are random, and then hold no optional tensor, or else unknown, and may hold any.
    """

    def __init__(self, headers: Mapping[str, Header] | None, random: bool) -> None:
        self.open = headers is None
        self.unknown = self.open and not random
        self.values = {
            name: Value(name, kind_of(header.dtype), header=header)
            for name, header in (headers or {}).items()
        }


@dataclass(slots=True)
class Scope:
    """What a step has written, over what it can read from the scope around it."""

    around: Scope | Inputs
    read: Mapping[str, str] = field(default_factory=dict)
    masks: Mapping[str, Source] = field(default_factory=dict)
    key: str = ""
    written: dict[str, Value] = field(default_factory=dict)
    kept: dict[str, None] = field(default_factory=dict)
    """The names that steps chose with `write` or `add`: a pipeline's outputs by default."""
    activations: dict[str, Value] = field(default_factory=dict)
    """Those that the steps within have read from outside."""

    def outwards(self, name: str) -> Iterator[tuple[Scope, str]]:
        """Each scope from this one outwards, with what the tensor is called there."""
        scope: Scope | Inputs = self
        while isinstance(scope, Scope):
            yield scope, name
            name = scope.read.get(name, name)
            scope = scope.around

    def input_name(self, name: str) -> str:
        *_, (outermost, name) = self.outwards(name)
        return outermost.read.get(name, name)

    @property
    def inputs(self) -> Inputs:
        return self.around if isinstance(self.around, Inputs) else self.around.inputs

    def find(self, name: str) -> Value | None:
        for scope, known_as in self.outwards(name):
            if known_as in scope.written:
                return scope.written[known_as]
        return self.inputs.values.get(self.input_name(name))

    def sources_of(self, name: str) -> list[ScopedSource]:
        """The sources that this scope and those around it give the mask, nearest first."""
        return [
            ScopedSource(source, scope, f"{scope.key}masks.{known_as}")
            for scope, known_as in self.outwards(name)
            if (source := scope.masks.get(known_as)) and not isinstance(source, Auto)
        ]

    def require(self, name: str, kind: Kind, purpose: str, advice: str = "") -> Value:
        if value := self.find(name):
            return value
        missing = self.input_name(name)
        if self.inputs.open and "." not in missing:
            return self.inputs.values.setdefault(missing, Value(missing, kind))
        files = {
            str(v.header.file) for v in self.inputs.values.values() if v.header and v.header.file
        }
        where = f" in {listing(sorted(files))}" if files else ""
        raise AssemblyError(
            f"It needs {purpose}, but there is no tensor {missing}{where}. "
            f"{suggest(missing, self.visible())} {advice}".strip()
        )

    def activation(self, name: str, purpose: str, advice: str = "", kind: Kind = "float") -> Value:
        value = self.require(name, kind, purpose, advice)
        for scope, known_as in self.outwards(name):
            if known_as in scope.written:
                break
            scope.activations[known_as] = value
        return value

    def visible(self) -> list[str]:
        written = [name for scope, _ in self.outwards("") for name in scope.written]
        return list(dict.fromkeys([*self.inputs.values, *written]))


class ScopedSource(NamedTuple):
    """A source, the scope in which its names hold, and the config key that set it."""

    source: Source
    scope: Scope
    key: str
