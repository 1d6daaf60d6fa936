"""Work out every size of a graph from the few that files and configs give."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from biotorch_assembly.assembly.config.sources import Source, Window
from biotorch_assembly.assembly.graph.nodes import RESULT, Mask, Node, StepOp, Value, is_step
from biotorch_assembly.assembly.graph.ops import ADD, ENTRY
from biotorch_assembly.assembly.graph.scopes import kind_of
from biotorch_assembly.assembly.graph.wiring import Wired
from biotorch_assembly.errors import AssemblyError, prefixed
from biotorch_assembly.files.tensors import Header
from biotorch_assembly.ops.declare.axes import ANY_AXES, Axes, Size, names_in, sizes_of
from biotorch_assembly.ops.declare.signature import Kind

# Random inputs of an op that takes any leading axes have this shape, if no other step says more.
EXAMPLE_LEADING_SHAPE = (1, 8)
KIND_WORDS = {"float": "floats", "mask": "a bool mask", "index": "integers"}

Parameters = Mapping[str, Header | None]
"""By name. None stands for a random one."""


class Shapes:
    """The sizes that are known. `by_role` means that the middle rounds of a repeat share theirs."""

    def __init__(self, by_role: bool) -> None:
        self.by_role = by_role
        self.of_values: dict[Hashable, list[Size | None]] = {}
        self.of_steps: dict[str, Axes] = {}

    def key(self, value: Value) -> Hashable:
        return value.role if self.by_role and value.role else (value.role, value.name)

    def step_key(self, node: Node[StepOp]) -> str:
        return node.op.role if self.by_role else node.path

    def axes(self, node: Node[StepOp]) -> Axes:
        return self.of_steps[self.step_key(node)]

    def lengths(self, value: Value) -> list[int | None] | None:
        """None if not even the rank is known."""
        if value.header:
            return list(value.header.shape)
        sizes = self.of_values.get(self.key(value))
        return None if sizes is None else [size and size.value for size in sizes]

    def shape(self, value: Value) -> tuple[int, ...] | None:
        lengths: Any = self.lengths(value)
        return None if lengths is None or None in lengths else tuple(lengths)

    def elements(self, value: Value) -> int:
        """An unknown size counts as 1."""
        return math.prod(filter(None, self.lengths(value) or ()))

    def size_options(self, node: Node[StepOp]) -> dict[str, int]:
        """The options that receive a size."""
        axes, names = self.axes(node), node.op.declaration.sizes.items()
        return {
            n: size.value for n, axis in names if n in node.options and (size := axes.size(axis))
        }


def solve_shapes(wired: Wired, parameters: Parameters, random_inputs: bool, advice: str) -> Shapes:
    """Refuse sizes that disagree. Example sizes serve where nothing else sizes a random tensor."""
    # Solving one of each repeat's middle rounds is enough, unless sizes change from round to round.
    with suppress(AssemblyError):
        return _Solver(True, parameters, random_inputs, advice).solve(wired)
    return _Solver(False, parameters, random_inputs, advice).solve(wired)


class _Use(NamedTuple):
    """The claim that `value` has the shape `pattern`, in the axes of one node."""

    label: str
    advice: str
    axes: Axes
    name: str
    pattern: str
    value: Value
    into: str | None = None
    stacked: int = 0
    """The length of an axis of rounds that comes before those of the pattern, if one does."""


class _Solver:
    def __init__(
        self, by_role: bool, parameters: Parameters, random_inputs: bool, advice: str
    ) -> None:
        self.shapes, self.parameters = Shapes(by_role), parameters
        self.random_inputs, self.advice = random_inputs, advice
        self.by_axes: dict[Axes, list[_Use]] = defaultdict(list)
        self.by_value: dict[Hashable, list[_Use]] = defaultdict(list)
        self.random: set[Hashable] = set()

    def solve(self, wired: Wired) -> Shapes:
        shapes, steps = self.shapes, []
        for node in self._distinct(wired.graph.nodes):
            if is_step(node):
                steps.append(node)
                self._add_step(node)
            elif node.op.alike or node.op is ENTRY:
                self._add_graph_op(node)
        for first, second in wired.alike:
            self._tie(f"{second.name} takes the place of {first.name}", [first, second], first.kind)
        for node in steps:
            axes = shapes.axes(node)
            if any(axes.terms(spec.axes) is None for spec in node.op.signature.inputs.values()):
                axes.leading = [f"{ANY_AXES}{dim}" for dim in range(len(EXAMPLE_LEADING_SHAPE))]
                self._propagate(self.by_axes[axes])
        for node in steps:
            for name, mask in node.op.masks.items():
                for part in reversed(list(mask.parts())):
                    for source in part.source.parts():
                        self._add_source(node, name, source, part)
        self._use_examples(steps)
        for node in steps:
            self._finish(node)
        return shapes

    def _distinct(self, nodes: Iterable[Node]) -> list[Node]:
        """Without the nodes that would only repeat another's claims."""
        key, distinct = self.shapes.key, dict[Hashable, Node]()
        for node in nodes:
            claims: list[Hashable] = [
                *map(key, node.inputs.values()),
                *map(key, node.outputs.values()),
            ]
            if is_step(node):
                headers = map(self.parameters.__getitem__, node.op.parameter_names().values())
                claims += [header and (header.shape, header.dtype) for header in headers]
                claims += [key(value) for mask in node.op.masks.values() for value in mask.needs]
            distinct.setdefault(tuple(claims), node)
        return list(distinct.values())

    def _add_step(self, node: Node[StepOp]) -> None:
        declaration, step, signature = node.op[:3]
        axes = self.shapes.of_steps.setdefault(self.shapes.step_key(node), Axes(declaration.even))
        with prefixed(node.label):
            for name, axis in declaration.sizes.items():
                if size := getattr(step.fields, name):
                    axes.bind(name, axis, Size(size, f"{step.key}{name}={size}"))
        for name, value in node.inputs.items():
            self._use(node, name, signature.inputs[name].axes, value, "float")
        for name, full in node.op.parameter_names().items():
            header, role = self.parameters[full], f"parameter {full}"
            value = Value(full, kind_of(header.dtype) if header else "float", role, header)
            self.random.update([] if header else [self.shapes.key(value)])
            self._use(node, name, signature.inputs[name].axes, value, "float")
        for name, value in node.outputs.items():
            self._use(node, name, signature.results[name].axes, value, value.kind)

    def _add_graph_op(self, node: Node) -> None:
        result, label = node.outputs[RESULT], node.label or "The pipeline"
        if node.op is ENTRY:
            stack, rounds = node.inputs["stack"], node.options["rounds"]
            if (lengths := self.shapes.lengths(stack)) is not None and lengths[:1] != [rounds]:
                raise AssemblyError(
                    f"{node.path}: {stack.name} is {lengths}, but its first axis must have an "
                    f"entry for each of the {rounds} rounds."
                )
            axes = self._tie(label, [result], result.kind)
            self._register(_Use(label, "", axes, stack.name, ANY_AXES, stack, stacked=rounds))
            return
        values = [node.inputs[name] for name in node.op.alike]
        if node.op is ADD:
            label = f"Step {node.path}, adding {values[1].name} to {values[0].name}"
        self._tie(label, [*values, result], "float" if node.op is ADD else result.kind)

    def _tie(self, label: str, values: Sequence[Value], kind: Kind) -> Axes:
        axes = Axes({})
        for value in values:
            with prefixed(label):
                _check_kind(value, kind)
            self._register(_Use(label, "", axes, value.name, ANY_AXES, value))
        return axes

    def _add_source(self, node: Node[StepOp], name: str, source: Source, mask: Mask) -> None:
        spec, axes = mask.spec, self.shapes.axes(node)
        terms = axes.terms(spec.axes) or []
        with prefixed(f"{node.label}, {name}"):
            source.check(spec, [None] * len(terms))
            if isinstance(source, Window):
                origin = f"the window of radius {source.radius}"
                axes.bind(name, terms[-1], Size(2 * source.radius + 1, origin))
        if isinstance(source, Window):
            self._propagate(self.by_axes[axes])
        if source.tensor_name:
            value = mask.tensors[source.tensor_name]
            dims = source.dims(spec, len(terms), self.shapes.lengths(value))
            pattern = " ".join(terms[dim] for dim in dims)
            shown = name if name == value.name else f"{value.name} (for {name})"
            self._use(node, shown, pattern, value, source.of_kind or spec.kind, spec.into)

    def _use(
        self,
        node: Node[StepOp],
        name: str,
        pattern: str,
        value: Value,
        kind: Kind,
        into: str | None = None,
    ) -> None:
        with prefixed(node.label):
            _check_kind(value, kind)
        advice = self.advice
        if any(getattr(node.op.step.fields, key) for key in node.op.declaration.sizes):
            advice = f"A size that you leave out is read from the files. {advice}"
        if value.role.startswith("parameter ") and len(pattern.split()) > 1:
            advice = f"{name} is [{pattern}], inputs first: is it transposed? {advice}"
        self._register(_Use(node.label, advice, self.shapes.axes(node), name, pattern, value, into))

    def _register(self, use: _Use) -> None:
        value, key = use.value, self.shapes.key(use.value)
        if value.header:
            self.shapes.of_values.setdefault(key, sizes_of(value.header.shape, value.header.label))
        elif self.random_inputs and not value.role:
            self.random.add(key)
        self.by_axes[use.axes].append(use)
        self.by_value[key].append(use)
        self._propagate([use])

    def _propagate(self, uses: Iterable[_Use]) -> None:
        queue, known = deque(uses), self.shapes.of_values
        while queue:
            use = queue.popleft()
            axes, key = use.axes, self.shapes.key(use.value)
            rounds = [Size(use.stacked, "the rounds")] if use.stacked else []
            before, given = (len(axes.known), axes.leading), known.get(key)
            if given is not None:
                given = given[len(rounds) :]
                if not given and use.pattern == ANY_AXES and axes.leading is None:
                    axes.leading = []  # A single number.
                with prefixed(use.label, use.advice):
                    axes.match(use.name, use.pattern, given)
            if (len(axes.known), axes.leading) != before:
                queue += self.by_axes[axes]
            if (terms := axes.terms(use.pattern)) is not None:
                held = given or [None] * len(terms)
                sizes = [size or axes.size(term) for size, term in zip(held, terms, strict=True)]
                if sizes != given:
                    known[key] = [*rounds, *sizes]
                    queue += self.by_value[key]

    def _use_examples(self, steps: Sequence[Node[StepOp]]) -> None:
        flowing = {self.shapes.key(value) for node in steps for value in node.inputs.values()}
        # Any step's example may size a random input, not only that of the step that reads it.
        sized = self.random | flowing if self.random_inputs else self.random
        # An op without named leading axes goes last, since its example knows the least.
        for node in sorted(steps, key=lambda node: self.shapes.axes(node).leading is not None):
            axes = self.shapes.axes(node)
            # Inputs that are not known yet have the example's widths, as random ones do.
            activations = node.op.signature.held_by("activations").items() if self.random else ()
            widths = [(axis, name) for name, spec in activations for axis in spec.axes.split()[-1:]]
            for axis, tensor in chain(self._open_axes(axes, sized), widths):
                if not axes.size(axis) and (size := _example_size(node, axis)):
                    with prefixed(node.label):
                        axes.bind(tensor, axis, size)
                    self._propagate(self.by_axes[axes])

    def _open_axes(self, axes: Axes, values: Collection[Hashable]) -> Iterator[tuple[str, str]]:
        """The axes of these values that have no size yet, each with its tensor's name."""
        for use in self.by_axes[axes]:
            if self.shapes.key(use.value) in values:
                for term in [*(axes.terms(use.pattern) or ()), *filter(None, [use.into])]:
                    yield from ((a, use.name) for a in names_in(term) if not axes.size(a))

    def _finish(self, node: Node[StepOp]) -> None:
        """Refuse what only the solved sizes show to be wrong."""
        axes = self.shapes.axes(node)
        for axis, tensor in self._open_axes(axes, self.random):
            name = _size_name(node, axis)
            raise AssemblyError(
                f"{node.label}: {tensor} is random, and nothing gives the size of axis {axis}. "
                + (f"Declare {node.op.step.key}{name}." if name else "Supply it in a file.")
            )
        with prefixed(node.label):
            node.op.declaration.check_options({**node.options, **self.shapes.size_options(node)})
        for name, mask in node.op.masks.items():
            with prefixed(f"{node.label}, {name}"):
                for source in (s for part in mask.parts() for s in part.source.parts()):
                    source.check(mask.spec, axes.lengths(mask.spec.axes))


def _check_kind(value: Value, kind: Kind) -> None:
    label = value.header.label if value.header else value.name
    if value.header and value.header.dtype is None:
        held = "something that is no torch tensor of such a dtype"
    # A mask may be stored as zeros and ones, which only its values can confirm.
    elif value.kind != kind and not (kind == "mask" and value.header):
        held = KIND_WORDS[value.kind]
    else:
        return
    raise AssemblyError(f"{label} must hold {KIND_WORDS[kind]}, but holds {held}.")


def _example_size(node: Node[StepOp], axis: str) -> Size | None:
    if axis.startswith(ANY_AXES):
        dim = min(int(axis.removeprefix(ANY_AXES) or 0), len(EXAMPLE_LEADING_SHAPE) - 1)
        return Size(EXAMPLE_LEADING_SHAPE[dim], "the example's shape")
    name = _size_name(node, axis)
    size = name and getattr(node.op.step.fields.example, name)
    return Size(size, f"the example's {name}") if size else None


def _size_name(node: Node[StepOp], axis: str) -> str | None:
    return next((name for name, sized in node.op.declaration.sizes.items() if sized == axis), None)
