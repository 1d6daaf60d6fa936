"""What a graph is made of."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeGuard

from biotorch_assembly.assembly.config.sources import All, Draw, Source, describe
from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.files.tensors import Header
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Kind, Options, Signature, Spec

RESULT = "result"


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """One tensor of a run."""

    name: str
    kind: Kind
    role: str = ""
    """Its name with `*` for each round but the first and the last. Empty for an input."""
    header: Header | None = None


@dataclass(frozen=True, eq=False)
class Mask:
    """Where a step's mask or index comes from. `masks.insertion` makes nodes of it."""

    source: Source
    spec: Spec
    tensors: Mapping[str, Value] = field(default_factory=dict)
    """Those that the source names."""
    key: str = ""
    """The config key that set the source, if one did."""
    within: Mask | None = None
    """The inputs' own mask, where the source may only switch entries off."""
    inherited: Mask | None = None
    """What the mask would be without the source, where `auto` or padding needs that."""
    absent: bool = False
    own: bool = False
    """Set on one op among others, rather than on a pipeline."""
    pair_mask: Mask | None = None
    """For an MSA's padding: the residues that this mask pads are padded columns too."""
    padding_of: tuple[Mask, ...] = ()
    """In place of a source: True wherever one of these masks has a real position."""

    def parts(self) -> Iterator[Mask]:
        """This mask and those that it builds on."""
        yield self
        for other in filter(None, [self.within, self.inherited, self.pair_mask, *self.padding_of]):
            yield from other.parts()

    @cached_property
    def needs(self) -> tuple[Value, ...]:
        return tuple(value for part in self.parts() for value in part.tensors.values())

    @cached_property
    def draws(self) -> list[Draw]:
        sources = (source for part in self.parts() for source in part.source.parts())
        return [source for source in sources if isinstance(source, Draw)]

    @property
    def is_drawn(self) -> bool:
        return any(not draw.supplied for draw in self.draws)

    @property
    def keeps_all(self) -> bool:
        return isinstance(self.source, All) and not self.pair_mask and not self.padding_of

    @cached_property
    def text(self) -> str:
        if self.padding_of:
            return "padding of " + " and ".join(dict.fromkeys(m.text for m in self.padding_of))
        within = f" within {self.within.text}" if self.within and not self.within.keeps_all else ""
        return describe(self.source) + within + (" (absent)" if self.absent else "")


class StepOp(NamedTuple):
    """A registered op as one round of a step runs it."""

    declaration: Op
    step: Step
    signature: Signature
    module: str
    """The path of the module that holds its parameters. Shared rounds have the same."""
    role: str
    """As a value's."""
    masks: Mapping[str, Mask]
    options: Options
    """The step's own. Its node also has those that depend on the run, such as sizes."""

    def parameter_names(self) -> dict[str, str]:
        prefix = self.module and f"{self.module}."
        return {name: prefix + name for name in self.signature.held_by("parameters")}


@dataclass(frozen=True, eq=False)
class GraphOp:
    """An op that no config names, such as a residual add. It has at most one output, `RESULT`."""

    function: Callable[..., Any]
    alike: tuple[str, ...] = ()
    """The inputs that have the result's shape and padding."""
    takes_run: bool = False
    takes_some: bool = False
    """Whether it can do without the inputs that a skipped round did not make."""


@dataclass(frozen=True, eq=False, slots=True)
class Node[AnyOp: StepOp | GraphOp]:
    path: str
    op: AnyOp
    options: Options
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]

    @property
    def label(self) -> str:
        if not isinstance(self.op, StepOp):
            return f"Step {self.path}" if self.path else ""
        name = self.op.declaration.name
        return f"Step {self.path} ({name})" if self.path else name


class Graph(NamedTuple):
    nodes: list[Node]
    """In running order."""
    outputs: dict[str, Value]


def is_step(node: Node) -> TypeGuard[Node[StepOp]]:
    return isinstance(node.op, StepOp)


def steps_of(nodes: Iterable[Node]) -> list[Node[StepOp]]:
    return [node for node in nodes if is_step(node)]


def distinct_masks(steps: Iterable[Node[StepOp]]) -> dict[Mask, tuple[Node[StepOp], str]]:
    """Each mask with its first use. The rounds of a step mostly share theirs."""
    uses: dict[Mask, tuple[Node[StepOp], str]] = {}
    for node in steps:
        for name, mask in node.op.masks.items():
            uses.setdefault(mask, (node, name))
    return uses


def join(*parts: str | int | None) -> str:
    return ".".join([str(part) for part in parts if part is not None and part != ""])
