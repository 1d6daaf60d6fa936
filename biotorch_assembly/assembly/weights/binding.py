"""Which rounds each step runs, and where each parameter comes from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from biotorch_assembly.assembly.config.schema import MAX_REPEAT
from biotorch_assembly.assembly.config.steps import Config, Step
from biotorch_assembly.assembly.weights.supplies import Supplies, Supply
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.tensors import Header

MAX_CALLS = 20_000


@dataclass(frozen=True)
class Round:
    """One pass through a step. `number` is None in a step that does not repeat."""

    number: int | None
    parameter_prefix: str
    steps: Mapping[str, "Unrolled"]


@dataclass(frozen=True)
class Unrolled:
    step: Step
    rounds: list[Round]

    def walk(self) -> Iterator[tuple[str, Step]]:
        """Each round of each step, after the start of its `state_dict` keys."""
        for each in self.rounds:
            yield each.parameter_prefix, self.step
            for inner in each.steps.values():
                yield from inner.walk()


@dataclass
class BoundConfig:
    config: Config
    """With the options that its parameter files call for."""
    root: Unrolled
    parameters: dict[str, Header | None]
    """By `state_dict` key. None stands for a random parameter."""
    notes: list[str]
    uses_example: bool
    must_keep_all: Mapping[str, Mapping[str, str]]
    """By step and mask: why a checkpoint's result cannot be had if it excludes anything."""
    config_files: list[Path]


def bind_weights(config: Config) -> BoundConfig:
    """Unroll a config against the headers of its parameter files."""
    supplies = Supplies(config.root)
    config = replace(config, root=supplies.root)
    unroller = _Unroller(supplies.by_step)
    example = config.root.fields.example.weights
    fallback = None
    if example and not config.has_own_inputs and not config.root.fields.weights:
        fallback = Supply.of(example, "example.")
    root = unroller.unroll(config.root, "", fallback, "")
    for supply in supplies.by_step.values():
        unroller.notes += supply.leftovers()
    uses_example = fallback is not None and bool(fallback.used)
    notes = list(dict.fromkeys([*supplies.notes, *unroller.notes]))
    return BoundConfig(
        config,
        root,
        unroller.parameters,
        notes,
        uses_example,
        supplies.must_keep_all,
        supplies.config_files,
    )


class _Unroller:
    def __init__(self, supplies: Mapping[str, Supply]) -> None:
        self.supplies = supplies
        self.parameters: dict[str, Header | None] = {}
        self.notes: list[str] = []
        self.calls = 0

    def unroll(self, step: Step, prefix: str, supply: Supply | None, stored: str) -> Unrolled:
        """`prefix` leads the step's `state_dict` keys, and `stored` its names in the supply."""
        if step.key in self.supplies:
            supply, stored = self.supplies[step.key], ""
        held = supply.depths.get(stored) if supply else None
        repeat = self._repeat(step, held)
        sets = 1 if step.fields.shared else repeat or 1
        if supply and held is not None:
            self._check_depth(step, supply, stored, sets, held)
        if sets > 1:
            _refuse_inner_files(step, sets, self.supplies)
        numbered = repeat is not None and not step.fields.shared and held != 0
        rounds = []
        for number in range(repeat or 1):
            own = prefix + f"{number}." * numbered
            within = stored + f"{number % sets}." * (numbered or bool(held))
            inner = {
                name: self.unroll(child, f"{own}{name}.", supply, f"{within}{name}.")
                for name, child in step.steps.items()
            }
            if step.op:
                self._take_parameters(step, own, supply, within)
            rounds.append(Round(number if repeat else None, own, inner))
        return Unrolled(step, rounds)

    def _repeat(self, step: Step, held: int | None) -> int | None:
        """`held` counts the rounds in the step's file: 0 for one set, None if there is no file."""
        repeat = step.fields.repeat or held or None
        if repeat is None and held is None and (repeat := step.fields.example.repeat):
            self.notes.append(f"No file gives the depth, so {step.key}repeat is {repeat}.")
        if repeat is None and step.fields.shared:
            raise AssemblyError(f"{step.key}shared needs {step.key}repeat, the number of rounds.")
        return repeat

    def _check_depth(self, step: Step, supply: Supply, stored: str, sets: int, held: int) -> None:
        if held > MAX_REPEAT:
            raise AssemblyError(f"{supply.label} numbers more than {MAX_REPEAT} rounds.")
        if sets > max(held, 1):
            raise AssemblyError(
                f"{step.key}repeat={sets} needs {sets} sets of parameters, but {supply.label} "
                f"holds {max(held, 1)}. Lower it, or say {step.key}shared=true to reuse one set."
            )
        if sets < held:
            user = step.key[:-1] or "The run"
            self.notes.append(f"{user} takes the first {sets} of {held} rounds in {supply.label}.")
            dropped = tuple(f"{stored}{n}." for n in range(sets, held))
            supply.accounted_for.update(n for n in supply.headers or () if n.startswith(dropped))

    def _take_parameters(self, step: Step, prefix: str, supply: Supply | None, stored: str) -> None:
        assert step.op
        self.calls += 1
        if self.calls > MAX_CALLS:
            raise AssemblyError(f"A pipeline runs at most {MAX_CALLS} ops. Lower `repeat`.")
        needed_by = f"Step {prefix[:-1]} ({step.op.name})" if prefix else step.op.name
        signature = step.op.signature(step.options)
        read = {step.fields.read.get(name, name) for name in signature.held_by("activations")}
        for name, spec in signature.held_by("parameters").items():
            if supply is None:
                raise AssemblyError(
                    f"{needed_by} has no parameters. Name them with {step.key}weights=FILE, or say "
                    f"{step.key}weights=random for untrained ones."
                )
            self.parameters[prefix + name] = supply.take(stored + name, spec.axes, needed_by, read)
        if supply:
            supply.accounted_for.update(stored + n for n in step.op.any_mode.held_by("parameters"))


def _refuse_inner_files(repeated: Step, sets: int, supplies: Mapping[str, Supply]) -> None:
    """Numbers in such a file could count the step's own rounds or those around it."""
    for step in list(repeated.walk())[1:]:
        if step.key in supplies and supplies[step.key].files:
            raise AssemblyError(
                f"{step.key}weights names one file for {sets} rounds, each with its own "
                f"parameters. Put them in {repeated.key}weights under their full names, or say "
                f"{repeated.key}shared=true."
            )
