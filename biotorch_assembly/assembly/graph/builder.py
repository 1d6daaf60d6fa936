"""A graph while it is being wired."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from biotorch_assembly.assembly.graph.nodes import RESULT, GraphOp, Node, Value, join
from biotorch_assembly.assembly.graph.ops import END, MODULE
from biotorch_assembly.assembly.graph.scopes import Scope
from biotorch_assembly.ops.declare.signature import Kind


class Place(NamedTuple):
    """Where a step stands among the steps and rounds around it."""

    path: str = ""
    role: str = ""
    rounds: str = ""
    """The numbers in the path."""

    def step(self, name: str) -> Place:
        return Place(join(self.path, name), join(self.role, name), self.rounds)

    def round(self, number: int | None, count: int) -> Place:
        role = "*" if number and number < count - 1 else number
        return Place(join(self.path, number), join(self.role, role), join(self.rounds, number))


class Builder:
    def __init__(self, observed: Collection[str]) -> None:
        self.observed = observed
        self.nodes: list[Node] = []
        self.alike: list[tuple[Value, Value]] = []
        """Tensors that must have one shape, though no node says so."""
        self.may_go_unused: list[Value] = []
        """Results that may go unused by design: a last round's flag, or a draw that is replaced."""
        self.last_results: list[str] = []
        """The outputs of the last op that it neither wrote nor added anywhere."""
        self.masks_made = 0
        """How many masks and indices the nodes have made."""

    def value(self, name: str, kind: Kind, role: str) -> Value:
        self.masks_made += kind != "float"
        return Value(name, kind, role)

    def add(
        self,
        op: GraphOp,
        place: Place,
        name: str,
        inputs: Mapping[str, Value],
        kind: Kind = "float",
    ) -> Value:
        """The result is named `name` and the path."""
        result = self.value(f"{name} {place.path}".strip(), kind, f"{name} {place.role}")
        self.nodes.append(Node(place.path, op, {}, inputs, {RESULT: result}))
        return result

    def begin(self, section: GraphOp, **inputs: Value) -> None:
        self.nodes.append(Node("", section, {}, inputs, {}))

    def end(self) -> None:
        self.nodes.append(Node("", END, {}, {}, {}))

    @contextmanager
    def module(self, path: str, scope: Scope) -> Iterator[None]:
        """A section for what is wired in `scope`, if the module at `path` is observed."""
        start = len(self.nodes)
        yield
        if path in self.observed:
            names = [*scope.kept, *self.last_results]
            results = {name: scope.written[name] for name in names if name in scope.written}
            self.nodes.insert(start, Node(path, MODULE, {}, dict(scope.activations), {}))
            self.nodes.append(Node(path, END, {}, results, {}))
