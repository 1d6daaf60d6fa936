"""Take a config down the stages, on the headers of its tensors and before any of them is read."""

import gc
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from biotorch_assembly.assembly.config.paths import file_paths
from biotorch_assembly.assembly.config.steps import Config, Step
from biotorch_assembly.assembly.graph.nodes import Graph, Node, StepOp, Value, steps_of
from biotorch_assembly.assembly.graph.ops import ENTRY
from biotorch_assembly.assembly.graph.scopes import Inputs
from biotorch_assembly.assembly.graph.shapes import Parameters, Shapes, solve_shapes
from biotorch_assembly.assembly.graph.simplify import merge_equal, prune
from biotorch_assembly.assembly.graph.wiring import Wired, wire
from biotorch_assembly.assembly.masks.absent import review_absent_masks
from biotorch_assembly.assembly.masks.insertion import insert_masks
from biotorch_assembly.assembly.masks.ops import DRAW
from biotorch_assembly.assembly.masks.padding import Padding, with_pair_padded_like_msa
from biotorch_assembly.assembly.notes import without_effect
from biotorch_assembly.assembly.run.execution import Run, Wrapper, never_made
from biotorch_assembly.assembly.run.schedule import Instruction, Section, nested, schedule
from biotorch_assembly.assembly.weights.binding import BoundConfig, bind_weights
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.tensors import Header, read_headers
from biotorch_assembly.ops.declare.signature import Tensors

Headers = Mapping[str, Header]


@dataclass(frozen=True)
class Sized:
    """A wired graph with its sizes: enough to load or draw its tensors."""

    bound: BoundConfig
    parameters: Parameters
    inputs: dict[str, Value]
    """One without a header is random."""
    wired: Wired
    shapes: Shapes
    notes: list[str]
    adds_batch_axis: bool = False
    """The inputs came without one. Their headers add it, and `execute` expects it."""

    @property
    def config(self) -> Config:
        return self.bound.config

    @cached_property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes, by_role = {}, {}
        for node in steps_of(self.wired.graph.nodes):
            axes, specs = self.shapes.axes(node), node.op.signature.inputs
            for name, full in node.op.parameter_names().items():
                if (axes, name) not in by_role:
                    by_role[axes, name] = axes.shape(specs[name].axes)
                shapes[full] = by_role[axes, name]
        # A step that is skipped has its parameters all the same.
        return {n: shapes.get(n, h.shape if h else ()) for n, h in self.parameters.items()}

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.parameter_shapes.values()))

    @property
    def untrained(self) -> bool:
        return any(not header or header.synthetic for header in self.parameters.values())

    @cached_property
    def dtype(self) -> torch.dtype:
        if self.config.settings.dtype:
            return getattr(torch, self.config.settings.dtype)
        steps = steps_of(self.wired.graph.nodes)
        read = [v.header for n in steps for v in n.inputs.values() if v.kind == "float"]
        headers = filter(None, [*read, *self.parameters.values()])
        return torch.float64 if any(h.dtype == torch.float64 for h in headers) else torch.float32


@dataclass(frozen=True, kw_only=True)
class Plan(Sized):
    """Ready to run. Its `inputs` are only those that the outputs depend on."""

    graph: Graph
    instructions: list[Instruction]
    sections: list[Instruction | Section]
    """The same instructions, with those of each section together."""
    reused: set[str]
    observed: Collection[str]
    draws_dropout: bool

    @cached_property
    def steps(self) -> list[Node[StepOp]]:
        return steps_of(self.graph.nodes)

    @property
    def synthetic_inputs(self) -> bool:
        return any(not value.header or value.header.synthetic for value in self.inputs.values())

    @property
    def files(self) -> list[Path]:
        headers = [*(value.header for value in self.inputs.values()), *self.parameters.values()]
        files = [header.file for header in headers if header and header.file]
        return list(dict.fromkeys([*files, *self.bound.config_files]))

    def execute(
        self, inputs: Tensors, parameters: Tensors, seed: int, wrapper: Wrapper | None = None
    ) -> dict[str, Tensor]:
        device = torch.device(self.config.settings.device)
        return self.results(
            Run(seed, self.dtype, device, self.shapes, self.reused, parameters, wrapper=wrapper),
            inputs,
        )

    def results(self, run: Run, inputs: Tensors) -> dict[str, Tensor]:
        values = {value: inputs[name] for name, value in self.inputs.items()}
        run.execute(self.sections, values)
        if missing := [value for value in self.graph.outputs.values() if value not in values]:
            raise never_made(missing)
        return {name: values[value] for name, value in self.graph.outputs.items()}


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Its passes over a deep model's many nodes, none of them garbage, would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def plan_run(config: Config) -> Plan:
    """The plan for the config's own inputs and parameters."""
    return make_plan(size_for_own_inputs(bind_weights(config)))


def input_headers(config: Config) -> Headers | None:
    """The headers of the config's inputs; None if they are random."""
    if config.inputs is None and any(_reads_inputs(step) for step in config.root.walk()):
        raise AssemblyError("No inputs are named. Say inputs=FILE, or inputs=random.")
    if config.inputs is None:
        return {}
    files = file_paths(config.inputs, "inputs")
    return read_headers(files) if files else None


def size_for_own_inputs(bound: BoundConfig, parameters: Parameters | None = None) -> Sized:
    inputs = input_headers(bound.config)
    return size(bound, inputs, parameters, random_inputs=inputs is None)


@_without_garbage_collection()
def size(
    bound: BoundConfig,
    inputs: Headers | None,
    parameters: Parameters | None = None,
    *,
    random_inputs: bool = False,
    observed: Collection[str] = (),
) -> Sized:
    """Check a config against `inputs` (None if not known) and its own or other `parameters`."""
    table = Inputs(inputs, random_inputs)
    wired = wire(bound, table, observed)
    if inputs and _lack_batch_axis(wired.graph):
        batched = {name: header.transformed("unsqueeze", 0) for name, header in inputs.items()}
        sized = size(bound, batched, parameters, observed=observed)
        note = "The inputs have no batch axis, so they count as a batch of 1."
        return replace(sized, notes=[note, *sized.notes], adds_batch_axis=True)
    advice = _example_advice(bound, inputs) if parameters is None else ""
    parameters = parameters or bound.parameters
    shapes = solve_shapes(wired, parameters, random_inputs, advice)
    notes = [*bound.notes, *wired.notes]
    if random_inputs and table.values:
        notes.append(f"Random inputs: {listing(table.values, most=24)}.")
    wired = wired._replace(graph=with_pair_padded_like_msa(wired.graph, shapes))
    return Sized(bound, parameters, table.values, wired, shapes, notes)


@_without_garbage_collection()
def make_plan(
    sized: Sized, observed: Collection[str] = (), without_dropout: Collection[str] = ()
) -> Plan:
    """Both collections hold paths of modules: those with hooks, and those in `eval()`."""
    bound, (wired, alike, read, may_go_unused, _), shapes = sized.bound, sized.wired, sized.shapes
    padding = Padding(wired.nodes, alike)
    masked = insert_masks(wired, shapes, padding, bound.must_keep_all, without_dropout)
    merged, reused = merge_equal(masked, observed)
    graph = prune(merged, observed)
    instructions = schedule(graph, observed)

    # Before merging, which would hide that a repeat feeds nothing back.
    wanted = masked.outputs | {value.name: value for value in may_go_unused}
    in_use = {node.path for node in steps_of(prune(Graph(masked.nodes, wanted), observed).nodes)}
    skipped = [node.path for node in steps_of(masked.nodes) if node.path not in in_use]
    unread = [value for value in sized.inputs.values() if value not in read]
    notes = [
        *sized.notes,
        *review_absent_masks(steps_of(masked.nodes), shapes, unread),
        *without_effect(bound.config, wired, skipped, unread),
    ]
    needed = set(graph.outputs.values()).union(*(node.inputs.values() for node in graph.nodes))
    return Plan(
        bound,
        sized.parameters,
        {name: value for name, value in sized.inputs.items() if value in needed},
        sized.wired,
        shapes,
        list(dict.fromkeys(notes)),
        sized.adds_batch_axis,
        graph=graph._replace(nodes=[each.node for each in instructions]),
        instructions=instructions,
        sections=nested(instructions),
        reused=reused,
        observed=observed,
        draws_dropout=any(node.op is DRAW and node.options["dropout"] for node in graph.nodes),
    )


def _reads_inputs(step: Step) -> bool:
    return bool(step.op and step.op.any_mode.held_by("activations", "masks", "structure"))


def _lack_batch_axis(graph: Graph) -> bool:
    """Whether each activation and index that is read from the inputs is just one axis short."""
    shortfalls = set()
    for node in steps_of(graph.nodes):
        for name, spec in node.op.signature.held_by("activations", "structure").items():
            for value in [node.inputs[name]] if name in node.inputs else node.op.masks[name].needs:
                if value.header and spec.axes.startswith("B "):
                    shortfalls.add(len(spec.axes.split()) - len(value.header.shape))
    return shortfalls == {1} and not any(node.op is ENTRY for node in graph.nodes)


def _example_advice(bound: BoundConfig, inputs: Headers | None) -> str:
    """What to type when a size contradicts an example file, which the user never named."""
    fixed = ["inputs=random"] if inputs and not bound.config.settings.inputs else []
    if bound.uses_example and any(bound.parameters.values()):
        fixed.append("weights=random")
    return f"The example has fixed sizes: for others, say {' '.join(fixed)}." if fixed else ""
