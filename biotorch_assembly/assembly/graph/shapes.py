"""Work out every size of a pipeline from the few that files and configs give."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from biotorch_assembly.assembly.config.sources import Source, Window
from biotorch_assembly.assembly.run.program import Add, Binding, Call, Instruction, Value
from biotorch_assembly.errors import AssemblyError, prefixed
from biotorch_assembly.ops.declare.axes import ANY_AXES, Axes, Size
from biotorch_assembly.ops.declare.signature import Kind, Spec

# Random inputs of an op that takes any leading axes have this shape, if no other step says more.
EXAMPLE_LEADING_SHAPE = (1, 8)
KIND_WORDS = {"float": "floats", "mask": "a bool mask", "index": "integers"}


@dataclass(eq=False)
class _Use:
    """The claim that `value` has the shape `pattern`, in the axes of one instruction."""

    label: str
    advice: str
    axes: Axes
    name: str
    pattern: str
    value: Value
    into: str | None = None


def solve_shapes(
    instructions: Sequence[Instruction], drawn: Collection[Value], advice: str
) -> None:
    """Fill in the sizes of all values, refusing any that disagree.

    The `drawn` values are random, so example sizes serve where nothing else gives theirs.
    """
    solver = _Solver(advice)
    calls = [instruction for instruction in instructions if isinstance(instruction, Call)]
    for instruction in instructions:
        if isinstance(instruction, Call):
            solver.add_call(instruction)
        elif isinstance(instruction, Add):
            solver.add_residual(instruction)
    for call in calls:
        if any(call.axes.terms(spec.axes) is None for spec in call.signature.inputs.values()):
            call.axes.leading = [f"{ANY_AXES}{dim}" for dim in range(len(EXAMPLE_LEADING_SHAPE))]
            solver.propagate(solver.by_axes[call.axes])
    for call in calls:
        solver.add_masks(call)
    # With a random input, any step's example may size it, not only that of the step that reads it.
    random_inputs = any(value in drawn for call in calls for value in call.activations)
    flowing = {value for call in calls for value in call.activations} if random_inputs else set()
    sized_by_example = flowing.union(drawn)
    # An op without named leading axes goes last, since its example knows the least.
    for call in sorted(calls, key=lambda call: call.axes.leading is not None):
        solver.use_example_sizes(call, solver.open_axes(call, sized_by_example))
        if drawn:
            # Inputs that are not known yet have the example's widths, as random ones do.
            solver.use_example_sizes(call, _open_widths(call))
    for call in calls:
        for axis, tensor in solver.open_axes(call, drawn):
            name = _size_name(call, axis)
            raise AssemblyError(
                f"{call.label}: {tensor} is random, and nothing gives the size of axis {axis}. "
                + (f"Declare {call.step.key}{name}." if name else "Supply it in a file.")
            )
        _finish(call)


class _Solver:
    def __init__(self, advice: str) -> None:
        self.advice = advice
        self.by_axes: dict[Axes, list[_Use]] = defaultdict(list)
        self.by_value: dict[Value, list[_Use]] = defaultdict(list)

    def add_call(self, call: Call) -> None:
        with prefixed(call.label):
            for name, axis in call.op.sizes.items():
                if size := getattr(call.step.fields, name):
                    call.axes.bind(name, axis, Size(size, f"{call.step.key}{name}={size}"))
        for name, value in call.floats.items():
            self._use(call, name, call.signature.inputs[name].axes, value, "float")
        for name, value in call.results.items():
            self._use(call, name, call.signature.results[name].axes, value, value.kind)

    def add_residual(self, add: Add) -> None:
        axes, label = Axes({}), f"Step {add.path}, adding {add.update.name} to {add.target.name}"
        for value in (add.target, add.update, add.result):
            with prefixed(label):
                _check_kind(value, "float")
            self._register(_Use(label, "", axes, value.name, ANY_AXES, value))

    def add_masks(self, call: Call) -> None:
        for name, binding in call.masks.items():
            assert isinstance(binding, Binding)
            for each in reversed(list(binding.parts())):
                for part in each.source.parts():
                    self._add_source(call, name, part, each)

    def _add_source(self, call: Call, name: str, source: Source, binding: Binding) -> None:
        spec = binding.spec
        terms = call.axes.terms(spec.axes) or []
        with prefixed(f"{call.label}, {name}"):
            source.check(spec, [None] * len(terms))
            if isinstance(source, Window):
                origin = f"the window of radius {source.radius}"
                call.axes.bind(name, terms[-1], Size(2 * source.radius + 1, origin))
        if isinstance(source, Window):
            self.propagate(self.by_axes[call.axes])
        if source.tensor_name:
            value = binding.values[source.tensor_name]
            forms = source.forms(spec, len(terms))
            dims = next((d for d in forms if len(d) == len(value.sizes or d)), forms[0])
            pattern = " ".join(terms[dim] for dim in dims)
            shown = name if name == value.name else f"{value.name} (for {name})"
            self._use(call, shown, pattern, value, source.of_kind or spec.kind, spec)

    def open_axes(self, call: Call, values: Collection[Value]) -> Iterator[tuple[str, str]]:
        """The axes of these values that have no size yet, each with its tensor's name."""
        for use in self.by_axes[call.axes]:
            if use.value in values:
                terms = [*(call.axes.terms(use.pattern) or ()), *filter(None, [use.into])]
                for axis in (factor for term in terms for factor in term.split("*")):
                    if not call.axes.size(axis):
                        yield axis, use.name

    def use_example_sizes(self, call: Call, axes: Iterable[tuple[str, str]]) -> None:
        for axis, tensor in axes:
            if size := _example_size(call, axis):
                with prefixed(call.label):
                    call.axes.bind(tensor, axis, size)
                self.propagate(self.by_axes[call.axes])

    def _use(
        self,
        call: Call,
        name: str,
        pattern: str,
        value: Value,
        kind: Kind,
        spec: Spec | None = None,
    ) -> None:
        with prefixed(call.label):
            _check_kind(value, kind)
        declared = [key for key in call.op.sizes if getattr(call.step.fields, key)]
        advice = "A size that you leave out is read from the files. " * bool(declared) + self.advice
        if name in call.signature.held_by("parameters") and len(pattern.split()) > 1:
            advice = f"{name} is [{pattern}], inputs first: is it transposed? {advice}"
        into = spec.into if spec else None
        self._register(_Use(call.label, advice, call.axes, name, pattern, value, into))

    def _register(self, use: _Use) -> None:
        self.by_axes[use.axes].append(use)
        self.by_value[use.value].append(use)
        self.propagate([use])

    def propagate(self, uses: Iterable[_Use]) -> None:
        queue = deque(uses)
        while queue:
            use = queue.popleft()
            axes, value = use.axes, use.value
            before = len(axes.known), axes.leading
            if value.sizes is not None:
                with prefixed(use.label, use.advice):
                    axes.match(use.name, use.pattern, value.sizes)
            if (len(axes.known), axes.leading) != before:
                queue += self.by_axes[axes]
            if (terms := axes.terms(use.pattern)) is not None:
                known = value.sizes or [None] * len(terms)
                sizes = [size or axes.size(term) for size, term in zip(known, terms, strict=True)]
                if sizes != value.sizes:
                    value.sizes = sizes
                    queue += self.by_value[value]


def _open_widths(call: Call) -> Iterator[tuple[str, str]]:
    """The last axis of each activation, where it has no size yet, with the tensor's name."""
    for name, spec in call.signature.held_by("activations").items():
        if not call.axes.size(axis := spec.axes.split()[-1]):
            yield axis, name


def _check_kind(value: Value, kind: Kind) -> None:
    unsupported = value.header is not None and value.header.dtype is None
    # A mask may be stored as zeros and ones, which only its values can confirm.
    if unsupported or (value.kind != kind and not (kind == "mask" and value.header)):
        label = value.header.label if value.header else value.name
        held = (
            "something that is no torch tensor of such a dtype"
            if unsupported
            else KIND_WORDS[value.kind]
        )
        raise AssemblyError(f"{label} must hold {KIND_WORDS[kind]}, but holds {held}.")


def _example_size(call: Call, axis: str) -> Size | None:
    if axis.startswith(ANY_AXES):
        dim = min(int(axis.removeprefix(ANY_AXES)), len(EXAMPLE_LEADING_SHAPE) - 1)
        return Size(EXAMPLE_LEADING_SHAPE[dim], "the example's shape")
    name = _size_name(call, axis)
    size = name and getattr(call.step.fields.example, name)
    return Size(size, f"the example's {name}") if size else None


def _size_name(call: Call, axis: str) -> str | None:
    return next((name for name, sized in call.op.sizes.items() if sized == axis), None)


def _finish(call: Call) -> None:
    """Hand solved sizes to the options that take them, and check sources against their shapes."""
    for name, axis in call.op.sizes.items():
        if name in call.options and (size := call.axes.size(axis)):
            call.options[name] = size.value
    with prefixed(call.label):
        call.op.check_options(call.options)
    for name, binding in call.masks.items():
        if isinstance(binding, Binding):
            shape = call.axes.lengths(binding.spec.axes)
            with prefixed(f"{call.label}, {name}"):
                for source in (s for part in binding.parts() for s in part.source.parts()):
                    source.check(binding.spec, shape)
