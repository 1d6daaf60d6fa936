"""A pipeline as a flat list of instructions over tensors, and how to execute it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import torch
from torch import Tensor

from biotorch_assembly.assembly.config.sources import (
    ALL,
    All,
    Bernoulli,
    Named,
    Source,
    Target,
    describe,
)
from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.assembly.masks.indices import require_usable_indices
from biotorch_assembly.compute.in_place import add_over
from biotorch_assembly.compute.masking import real_residues, zero_excluded, zero_over
from biotorch_assembly.errors import AssemblyError, prefixed
from biotorch_assembly.files.tensors import Header
from biotorch_assembly.ops.declare.axes import Axes, Size, sizes_of
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Kind, Signature, Spec, Tensors


@dataclass(eq=False)
class Value:
    """One tensor of a run. `sizes` is None while its rank is unknown, and a size while it is."""

    name: str
    kind: Kind
    sizes: list[Size | None] | None = None
    header: Header | None = None
    made_at: int = -1
    """The position of the instruction that makes it; -1 for an input or a parameter."""

    @property
    def shape(self) -> tuple[int, ...] | None:
        if self.sizes is None or not all(self.sizes):
            return None
        return tuple(size.value for size in self.sizes if size)

    @property
    def elements(self) -> int:
        """An unknown size counts as 1."""
        return math.prod(size.value for size in self.sizes or () if size)


@dataclass
class State:
    """The tensors that are alive during an execution."""

    tensors: dict[Value, Tensor]
    seed: int
    device: torch.device
    through: "Through | None" = None
    dropout_draw: int | None = 0
    """Which of the seed's draws of dropout to use, or None for no dropout."""


@dataclass(frozen=True)
class Binding:
    """A mask or index source, tied to the tensors that it names."""

    source: Source
    spec: Spec
    values: Mapping[str, Value] = field(default_factory=dict)
    key: str = ""
    """The config key that set the source, if one did."""
    draw_name: str = ""
    limit: "Binding | None" = None
    """The inputs' own mask, where the source may only switch entries off."""
    inherited: "Binding | None" = None
    """What the mask would be without the source, where `auto` or padding needs that."""
    absent: bool = False
    own: bool = False
    """Set on one op among others, rather than on a pipeline."""
    if_it_excludes: str = ""
    """The refusal, for parameters that give upstream's result only under a full mask."""
    pair_mask: "Binding | None" = None
    """For an MSA's padding: the residues that this mask pads are padded columns too."""

    def parts(self) -> Iterator["Binding"]:
        """This binding and those that it builds on."""
        yield self
        for other in filter(None, [self.limit, self.inherited, self.pair_mask]):
            yield from other.parts()

    def needs(self) -> Iterator[Value]:
        return (value for part in self.parts() for value in part.values.values())

    def build(self, shape: Sequence[int], state: State) -> Tensor:
        tensors = {name: state.tensors[value] for name, value in self.values.items()}
        if isinstance(self.source, Named) and not (self.if_it_excludes or self.pair_mask):
            tensor = tensors[self.source.of]
            if tensor.shape == shape and not (
                self.spec.kind == "mask" and tensor.dtype != torch.bool
            ):
                return tensor
        inherited = partial(self.inherited.build, shape, state) if self.inherited else None
        is_redrawn = self.spec.dropout and state.dropout_draw
        draw_name = f"{self.draw_name}/{state.dropout_draw}" if is_redrawn else self.draw_name
        tensor = self.source.build(
            Target(self.spec, tuple(shape), tensors, inherited, state.seed, draw_name, state.device)
        )
        if self.pair_mask:
            pairs = self.pair_mask.build((shape[0], shape[-1], shape[-1]), state)
            tensor = tensor & real_residues(pairs)[:, None]
        if self.limit and not self.limit.keeps_all:
            tensor = tensor & self.limit.build(shape, state)
        if self.if_it_excludes and not tensor.all():
            raise AssemblyError(self.if_it_excludes)
        return tensor.expand(*shape)

    def __str__(self) -> str:
        limit = f" within {self.limit}" if self.limit and not self.limit.keeps_all else ""
        return describe(self.source) + limit + " (absent)" * self.absent

    @property
    def keeps_all(self) -> bool:
        return isinstance(self.source, All) and not self.pair_mask

    @property
    def is_drawn(self) -> bool:
        return any(isinstance(s, Bernoulli) for part in self.parts() for s in part.source.parts())


@dataclass(frozen=True)
class Padding:
    """A mask of the positions that at least one of `masks` regards as real."""

    masks: Mapping[str, Binding]

    def needs(self) -> Iterator[Value]:
        return (value for binding in self.masks.values() for value in binding.needs())

    def build(self, shape: Sequence[int], state: State) -> Tensor:
        def real(binding: Binding) -> Tensor:
            mask = binding.build(shape, state)
            return binding.spec.real(mask) if binding.spec.real else mask

        return reduce(torch.logical_or, map(real, self.masks.values()))

    def __str__(self) -> str:
        return "padding of " + " and ".join(dict.fromkeys(map(str, self.masks.values())))


@dataclass(eq=False)
class Call:
    """One round of one op."""

    path: str
    step: Step
    op: Op
    signature: Signature
    axes: Axes
    options: dict[str, object]
    floats: dict[str, Value]
    masks: dict[str, Binding | Padding]
    results: dict[str, Value]
    wanted: set[str] = field(default_factory=set)

    @property
    def label(self) -> str:
        return f"Step {self.path} ({self.op.name})" if self.path else self.op.name

    @property
    def activations(self) -> list[Value]:
        return [self.floats[name] for name in self.signature.held_by("activations")]

    def needs(self) -> Iterator[Value]:
        yield from self.floats.values()
        for binding in self.masks.values():
            yield from binding.needs()

    def gives(self) -> list[Value]:
        return [value for name, value in self.results.items() if name in self.wanted]

    @cached_property
    def dropouts(self) -> dict[str, Binding]:
        """Each dropout mask, by the option that holds its rate."""
        masks = (mask for mask in self.masks.values() if isinstance(mask, Binding))
        return {mask.spec.dropout: mask for mask in masks if mask.spec.dropout}

    @cached_property
    def without_dropout(self) -> "Call":
        """A mask that the caller supplied as a tensor stays in force, with its rate."""
        off = {rate: 0.0 for rate, m in self.dropouts.items() if not isinstance(m.source, Named)}
        undrawn = {
            name: mask.limit or Binding(ALL, mask.spec)
            for name, mask in self.masks.items()
            if isinstance(mask, Binding) and mask.spec.dropout and mask.is_drawn
        }
        return replace(self, options=self.options | off, masks={**self.masks, **undrawn})

    def run(self, state: State) -> list[Tensor]:
        call = self.without_dropout if state.dropout_draw is None and self.dropouts else self
        tensors = {name: state.tensors[value] for name, value in self.floats.items()}
        axes, shapes = self.axes, self._planned_mask_shapes
        if shapes is None:
            # A size that only tensor values could tell is known by now.
            axes = axes.copy()
            for name, tensor in tensors.items():
                axes.match(name, self.signature.inputs[name].axes, sizes_of(tensor.shape, name))
            shapes = self._mask_shapes(axes)
        for name, binding in call.masks.items():
            tensors[name] = binding.build(shapes[name], state)
        if self.signature.held_by("structure"):
            with prefixed(self.label):
                require_usable_indices(self.signature, axes, tensors)
        results = (state.through or Call.apply)(call, tensors)
        return [results[name] for name in self.results if name in self.wanted]

    @cached_property
    def _planned_mask_shapes(self) -> dict[str, tuple[int, ...]] | None:
        known = all(value.shape for value in self.floats.values())
        return self._mask_shapes(self.axes) if known else None

    def _mask_shapes(self, axes: Axes) -> dict[str, tuple[int, ...]]:
        return {name: axes.shape(self.signature.inputs[name].axes) for name in self.masks}

    def apply(self, tensors: Tensors, extras: Collection[str] = ()) -> Tensors:
        results = self.op.run(tensors, self.options, {*self.wanted, *extras})
        if not self.op.is_built_in:
            with prefixed(self.label, "Mend the op or its declaration."):
                self._require_declared(results)
        return results

    def _require_declared(self, results: Tensors) -> None:
        """Later steps were planned on the declared shapes, and torch would broadcast others."""
        axes = self.axes.copy()
        for name, spec in self.signature.results.items():
            if name in self.wanted:
                if not isinstance(result := results.get(name), Tensor):
                    raise AssemblyError(f"It returned no tensor for {name} [{spec.axes}].")
                axes.match(f"the result {name}", spec.axes, sizes_of(result.shape, "the result"))


Through = Callable[[Call, Tensors], Tensors]
"""Stands in for `Call.apply`, to watch what each op takes and gives."""


@dataclass(eq=False)
class Add:
    """A residual connection."""

    path: str
    target: Value
    update: Value
    result: Value
    in_place: bool = False

    def needs(self) -> Iterator[Value]:
        yield from (self.target, self.update)

    def gives(self) -> list[Value]:
        return [self.result]

    def run(self, state: State) -> list[Tensor]:
        target, update = state.tensors[self.target], state.tensors[self.update]
        if target.shape != update.shape:
            raise AssemblyError(
                f"{self.update.name} {list(update.shape)} cannot be added to {self.target.name} "
                f"{list(target.shape)}."
            )
        return [add_over(update, target) if self.in_place else target + update]


@dataclass(eq=False)
class Clear:
    """Zeroes a tensor's padding."""

    tensor: Value
    padding: Padding
    result: Value
    in_place: bool = False

    def needs(self) -> Iterator[Value]:
        yield self.tensor
        yield from self.padding.needs()

    def gives(self) -> list[Value]:
        return [self.result]

    def run(self, state: State) -> list[Tensor]:
        tensor = state.tensors[self.tensor]
        zero = zero_over if self.in_place else zero_excluded
        return [zero(tensor, self.padding.build(tensor.shape[:-1], state))]


Instruction = Call | Add | Clear


class Program:
    """The instructions that the outputs depend on, each with the tensors to free after it."""

    def __init__(self, instructions: Sequence[Instruction], outputs: Mapping[str, Value]) -> None:
        self.outputs = outputs
        self.schedule: list[tuple[Instruction, set[Value]]] = []
        self.needs = set(outputs.values())
        for instruction in reversed(instructions):
            if isinstance(instruction, Call):
                results = instruction.results.items()
                instruction.wanted = {name for name, value in results if value in self.needs}
            if self.needs.intersection(instruction.gives()):
                last_uses = set(instruction.needs()) - self.needs
                self.needs |= last_uses
                self.schedule.append((instruction, last_uses))
        self.schedule.reverse()
        self._allow_overwriting()

    def _allow_overwriting(self) -> None:
        """A tensor may be overwritten at its last use if no other can share its memory."""
        own: set[Value] = set()
        for instruction, last_uses in self.schedule:
            if isinstance(instruction, Add):
                instruction.in_place = instruction.update in own & last_uses
            elif isinstance(instruction, Clear):
                instruction.in_place = instruction.tensor in own & last_uses
            # A user's op may return its argument, and so does clearing under a full mask.
            is_ours = isinstance(instruction, Call) and instruction.op.is_built_in
            if is_ours or isinstance(instruction, Add):
                own.update(instruction.gives())
            else:
                own.difference_update(instruction.needs())

    @property
    def calls(self) -> list[Call]:
        return [instruction for instruction, _ in self.schedule if isinstance(instruction, Call)]

    def execute(self, state: State) -> dict[str, Tensor]:
        for instruction, last_uses in self.schedule:
            state.tensors.update(zip(instruction.gives(), instruction.run(state), strict=True))
            for value in last_uses:
                del state.tensors[value]
        return {name: state.tensors[value] for name, value in self.outputs.items()}
