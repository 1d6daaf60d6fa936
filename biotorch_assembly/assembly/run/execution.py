"""Run a schedule."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from biotorch_assembly.assembly.draws import generator
from biotorch_assembly.assembly.graph import ops
from biotorch_assembly.assembly.graph.nodes import RESULT, Node, StepOp, Value, is_step
from biotorch_assembly.assembly.graph.shapes import Shapes
from biotorch_assembly.assembly.run.schedule import Instruction, Section
from biotorch_assembly.compute.modes import is_plain
from biotorch_assembly.errors import AssemblyError, listing, prefixed
from biotorch_assembly.ops.declare.axes import sizes_of
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Options, Tensors

type Values = dict[Value, Tensor]
type Wrapper = Callable[[Run, Node, Tensors], Tensors]
"""Stands in for `Run.apply`, to watch what each node takes and gives. It must keep no float."""


@dataclass
class Run:
    """One execution. The parameters are those of `modules` by path, or else `parameters`."""

    seed: int
    dtype: torch.dtype
    device: torch.device
    shapes: Shapes
    reused: Collection[str]
    parameters: Tensors = field(default_factory=dict)
    modules: Mapping[str, Any] | None = None
    observed: Collection[str] = ()
    hooked: Collection[str] = ()
    """Those of the observed modules that have hooks or are the user's own."""
    dropout_call: Tensor | None = None
    wrapper: Wrapper | None = None

    def execute(self, instructions: Sequence[Any], values: Values) -> None:
        for each in instructions:
            if isinstance(each, Section):
                self._section(each, values)
            elif each.is_tracked:
                self._node(each.node, values)
            else:
                with torch.no_grad():
                    self._node(each.node, values)
            for value in each.frees:
                values.pop(value, None)

    def apply(self, node: Node, tensors: Tensors, extras: Collection[str] = ()) -> Tensors:
        """A node's results from its inputs. A step also gives those of its `extras`."""
        if is_step(node):
            return self._step(node, tensors, (*node.outputs, *extras))
        arguments = (self,) if node.op.takes_run else ()
        try:
            return {RESULT: node.op.function(*arguments, **tensors, **node.options)}
        except AssemblyError as error:
            raise AssemblyError(f"{node.label}: {error}" if node.label else str(error)) from None

    def _node(self, node: Node, values: Values) -> None:
        tensors = {name: values[value] for name, value in node.inputs.items() if value in values}
        if len(tensors) < len(node.inputs):
            if is_step(node):
                raise never_made(value for value in node.inputs.values() if value not in values)
            if not (tensors and node.op.takes_some):
                return
        results = (self.wrapper or Run.apply)(self, node, tensors)
        for name, value in node.outputs.items():
            values[value] = results[name]

    def _step(self, node: Node[StepOp], tensors: Tensors, wanted: Sequence[str]) -> Tensors:
        op, options = node.op, dict(node.options)
        is_checked = not torch.compiler.is_compiling()
        if "generator" in op.declaration.takes:
            options["generator"] = generator(self.seed, options["generator"])
        is_reused = is_checked and not op.declaration.is_built_in and node.path in self.reused
        state = self._random_state() if is_reused else None
        results = self.call(op, tensors, options, wanted)
        if is_reused and state != self._random_state():
            raise AssemblyError(
                f"{node.label} draws from torch's global random state, but a later round or step "
                "reuses its result. Let it draw from an argument `generator: torch.Generator`."
            )
        if is_checked and (not op.declaration.is_built_in or op.module in self.observed):
            advice = "Mend the op or its declaration."
            if op.module in self.observed:
                advice = "A hook returns None, or a dict like the one that it got."
            with prefixed(node.label, advice):
                self._require_declared(node, results)
        if not op.signature.held_by("activations", "parameters"):
            # Such an op has no tensor to tell it the run's dtype.
            results = {
                name: x.to(self.device, self.dtype if x.is_floating_point() else None)
                for name, x in results.items()
            }
        return results

    def call(
        self, op: StepOp, tensors: Tensors, options: Options, wanted: Sequence[str]
    ) -> Tensors:
        if self.modules is None:
            held = {name: self.parameters[full] for name, full in op.parameter_names().items()}
            return op.declaration.run({**tensors, **held}, options, wanted)
        if not op.module:  # The pipeline is this one op, and its hooks have fired.
            return run_op(self.modules[""], op.declaration, tensors, wanted, options)
        # Only what is unusual, so that a module of the user's own can take the step's place.
        keywords = {n: x for n, x in options.items() if n not in op.options or x != op.options[n]}
        keywords |= {} if tuple(op.signature.outputs) == wanted else {"wanted": wanted}
        return self._module(op.module)(tensors, **keywords)

    def _random_state(self) -> list[bytes]:
        on_gpu = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpu)]

    def _require_declared(self, node: Node[StepOp], results: object) -> None:
        """Later steps were planned on the declared shapes, and torch would broadcast others."""
        axes = self.shapes.axes(node).copy()
        for name in node.outputs:
            pattern = node.op.signature.results[name].axes
            result = results.get(name) if isinstance(results, Mapping) else None
            if not isinstance(result, Tensor):
                raise AssemblyError(f"It returned no tensor for {name} [{pattern}].")
            axes.match(f"the result {name}", pattern, sizes_of(result.shape, "the result"))

    def _section(self, section: Section, values: Values) -> None:
        begin, *within, end = section.instructions
        assert isinstance(begin, Instruction) and isinstance(end, Instruction)
        if begin.node.op is ops.MODULE:
            values.update(self._group(begin.node, within, end.node, section, values))
        elif begin.node.op is ops.CHECKPOINT:
            self._checkpoint(within, section, values)
        elif torch.compiler.is_compiling() or not values[begin.node.inputs["done"]].all():
            self.execute(within, values)

    def _checkpoint(self, within: Sequence[Any], section: Section, values: Values) -> None:
        # A hook would fire twice, and might be gone or new by the time of the backward pass.
        has_hooks = any(path in self.hooked for path in section.modules)
        if self.modules is None or has_hooks or not torch.is_grad_enabled():
            return self.execute(within, values)
        # These very tensors: by the backward pass, `functional_call` has put back other ones.
        parameters = {
            full: getattr(self._module(step.module), name)
            for step in section.steps
            for name, full in step.parameter_names().items()
        }
        held = {value: values[value] for value in section.needs if value in values}
        if not torch.compiler.is_compiling() and is_plain(*held.values(), *parameters.values()):
            return self.execute(within, values)  # torch.func cannot follow a checkpoint.
        run = Run(self.seed, self.dtype, self.device, self.shapes, self.reused, parameters)
        run.dropout_call = self.dropout_call

        def recomputed(*tensors: Tensor) -> list[Any]:
            own = dict(zip(held, tensors, strict=True))
            run.execute(within, own)
            return [own.get(value) for value in section.gives]

        results = checkpoint(recomputed, *held.values(), use_reentrant=False)
        return values.update(
            {v: x for v, x in zip(section.gives, results, strict=True) if x is not None}
        )

    def _group(
        self, begin: Node, within: Sequence[Any], end: Node, section: Section, values: Values
    ) -> Values:
        """Call a group of steps, so that its hooks fire. A pre-hook's changes stay within it."""
        own = {value: values[value] for value in section.needs if value in values}

        def take(named: Mapping[str, Value], tensors: Any) -> None:
            if not isinstance(tensors, Mapping) or tensors.keys() != named.keys():
                raise AssemblyError(
                    f"A hook on {begin.path} must return a dict of {listing(named)}."
                )
            for name, value in named.items():
                own[value] = tensors[name]
                if not self._fits(tensors[name], value):
                    raise AssemblyError(
                        f"A hook on {begin.path} must return {name} with the dtype that it got, "
                        f"and the shape {self.shapes.lengths(value)}."
                    )

        def steps(tensors: Tensors) -> Tensors:
            take(begin.inputs, tensors)
            self.execute(within, own)
            return {name: own[value] for name, value in end.inputs.items()}

        module = self._module(begin.path)
        keywords = {"steps": steps} if getattr(module, "runs_steps", False) else {}
        take(end.inputs, module({name: own[v] for name, v in begin.inputs.items()}, **keywords))
        return {value: own[value] for value in section.gives if value in own}

    def _fits(self, tensor: object, value: Value) -> bool:
        if not isinstance(tensor, Tensor):
            return False
        lengths = self.shapes.lengths(value) or tensor.shape
        has_dtype = tensor.dtype == self.dtype or value.kind != "float" or bool(value.header)
        pairs = zip_longest(lengths, tensor.shape, fillvalue=0)
        return has_dtype and all(length in (None, given) for length, given in pairs)

    def _module(self, path: str) -> Any:
        if not self.modules or path not in self.modules:
            raise AssemblyError(f"The model no longer has a module {path}.")
        return self.modules[path]


def run_op(
    module: nn.Module, op: Op, tensors: Tensors, wanted: Collection[str] | None, options: Options
) -> Tensors:
    signature = op.signature(options)
    # As attributes, since that is where `prune` and `parametrize` put what they compute.
    parameters = {name: getattr(module, name) for name in signature.held_by("parameters")}
    return op.run({**tensors, **parameters}, options, wanted or signature.outputs)


def never_made(values: Iterable[Value]) -> AssemblyError:
    names = listing(value.name for value in values)
    return AssemblyError(f"{names} comes from a round that `until` skipped.")
