"""A pipeline checked against the headers of its tensors, before any of them is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from biotorch_assembly.assembly.config.paths import file_paths
from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.graph.notes import without_effect
from biotorch_assembly.assembly.graph.scopes import Inputs, given_value
from biotorch_assembly.assembly.graph.shapes import solve_shapes
from biotorch_assembly.assembly.graph.wiring import wire
from biotorch_assembly.assembly.masks.absent import review_absent_masks
from biotorch_assembly.assembly.masks.padding import carry_padding
from biotorch_assembly.assembly.run.program import (
    Binding,
    Call,
    Instruction,
    Program,
    State,
    Through,
    Value,
)
from biotorch_assembly.assembly.weights.binding import BoundConfig, bind_weights
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.tensors import Header, read_headers
from biotorch_assembly.ops.declare.signature import Tensors

Headers = Mapping[str, Header]


@dataclass(frozen=True)
class Plan:
    config: Config
    program: Program
    inputs: dict[str, Value]
    """Those that the outputs depend on. A value without a header is random."""
    parameters: dict[str, Value]
    dtype: torch.dtype
    notes: list[str]
    config_files: list[Path]
    """Checkpoints' own configs, from which options were read."""
    adds_batch_axis: bool = False
    """The inputs came without one. Their headers add it, and `execute` expects it."""

    @property
    def synthetic_inputs(self) -> bool:
        return any(map(_is_synthetic, self.inputs.values()))

    @property
    def untrained(self) -> bool:
        return any(map(_is_synthetic, self.parameters.values()))

    @property
    def files(self) -> list[Path]:
        headers = (value.header for value in (*self.inputs.values(), *self.parameters.values()))
        files = [header.file for header in headers if header and header.file]
        return list(dict.fromkeys([*files, *self.config_files]))

    @cached_property
    def draws_dropout(self) -> bool:
        return any(mask.is_drawn for call in self.program.calls for mask in call.dropouts.values())

    @property
    def parameter_count(self) -> int:
        return sum(value.elements for value in self.parameters.values())

    def execute(
        self,
        inputs: Tensors,
        parameters: Tensors,
        seed: int,
        through: Through | None = None,
        dropout_draw: int | None = 0,
    ) -> dict[str, torch.Tensor]:
        given = {value: inputs[name] for name, value in self.inputs.items()}
        given |= {value: parameters[name] for name, value in self.parameters.items()}
        device = next((tensor.device for tensor in given.values()), torch.device("cpu"))
        return self.program.execute(State(given, seed, device, through, dropout_draw))


def plan_run(config: Config) -> Plan:
    """The plan for the config's own inputs and parameters."""
    inputs = input_headers(config)
    return make_plan(bind_weights(config), inputs, random_inputs=inputs is None)


def input_headers(config: Config) -> Headers | None:
    """The headers of the config's inputs; None if they are random."""
    if config.inputs is None:
        raise AssemblyError("No inputs are named. Say inputs=FILE, or inputs=random.")
    files = file_paths(config.inputs, "inputs")
    return read_headers(files) if files else None


def make_plan(
    layout: BoundConfig,
    inputs: Headers | None,
    parameters: Headers | None = None,
    *,
    random_inputs: bool = False,
) -> Plan:
    """Check a layout against `inputs` (None if not known) and its own or other `parameters`."""
    config = layout.config
    table = Inputs(inputs, random_inputs)
    parameter_values = {
        name: given_value(header) if header else Value(name, "float")
        for name, header in (parameters or layout.parameters).items()
    }
    instructions, outputs, wiring_notes = wire(layout, table, parameter_values)
    if inputs and _lack_batch_axis(instructions):
        batched = {name: header.transformed("unsqueeze", 0) for name, header in inputs.items()}
        plan = make_plan(layout, batched, parameters)
        note = "The inputs have no batch axis, so they count as a batch of 1."
        return replace(plan, notes=[note, *plan.notes], adds_batch_axis=True)
    drawn = {value for value in parameter_values.values() if not value.header}
    if random_inputs:
        drawn.update(table.values.values())
    solve_shapes(instructions, drawn, "" if parameters else _example_advice(layout, inputs))
    instructions, outputs = carry_padding(instructions, outputs)

    read = {value for instruction in instructions for value in instruction.needs()}
    calls = [instruction for instruction in instructions if isinstance(instruction, Call)]
    unread = [v for v in table.values.values() if v not in read and v not in outputs.values()]
    program = Program(instructions, outputs)
    notes = [
        *layout.notes,
        *wiring_notes,
        *[f"Random inputs: {listing(table.values, most=24)}."] * random_inputs,
        *review_absent_masks(calls, unread),
        *without_effect(config, calls, program, unread),
    ]
    needed = {name: value for name, value in table.values.items() if value in program.needs}
    floats = [value for call in calls for value in call.floats.values()]
    dtype = _dtype(config, floats)
    return Plan(
        config,
        program,
        needed,
        parameter_values,
        dtype,
        list(dict.fromkeys(notes)),
        layout.config_files,
    )


def _lack_batch_axis(instructions: Sequence[Instruction]) -> bool:
    """Whether each activation and index that is read from the inputs is just one axis short."""
    shortfalls = set()
    for call in (instruction for instruction in instructions if isinstance(instruction, Call)):
        for name, spec in call.signature.held_by("activations", "structure").items():
            source = call.floats.get(name) or call.masks[name]
            values = source.needs() if isinstance(source, Binding) else [source]
            for value in values:
                if isinstance(value, Value) and value.header and spec.axes.startswith("B "):
                    shortfalls.add(len(spec.axes.split()) - len(value.header.shape))
    return shortfalls == {1}


def _is_synthetic(value: Value) -> bool:
    return value.header is None or value.header.synthetic


def _dtype(config: Config, floats: list[Value]) -> torch.dtype:
    if config.settings.dtype:
        return getattr(torch, config.settings.dtype)
    doubles = any(value.header and value.header.dtype == torch.float64 for value in floats)
    return torch.float64 if doubles else torch.float32


def _example_advice(layout: BoundConfig, inputs: Headers | None) -> str:
    """What to type when a size contradicts an example file, which the user never named."""
    fixed = ["inputs=random"] * bool(inputs and not layout.config.settings.inputs)
    if layout.uses_example and any(layout.parameters.values()):
        fixed.append("weights=random")
    return f"The example has fixed sizes: for others, say {' '.join(fixed)}." if fixed else ""
