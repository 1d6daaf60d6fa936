"""Which rounds each step runs, and where each parameter comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from biotorch_assembly.assembly.config import Config, Step
from biotorch_assembly.assembly.schema import MAX_REPEAT, RANDOM
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.tensors import Header, read_headers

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


@dataclass
class Layout:
    config: Config
    root: Unrolled
    parameters: dict[str, Header | None]
    """By `state_dict` key. None stands for a random parameter."""
    notes: list[str]
    uses_example: bool


def lay_out(config: Config) -> Layout:
    """Unroll a config against the headers of its parameter files."""
    unroller = _Unroller()
    example = config.root.fields.example.weights
    fallback = None
    if example and not config.has_own_inputs and not config.root.fields.weights:
        fallback = unroller.supply(example, "example.")
    root = unroller.unroll(config.root, "", fallback, "")
    for supply in unroller.supplies.values():
        if supply is not fallback:
            unroller.notes += supply.leftovers()
    uses_example = fallback is not None and bool(fallback.used)
    notes = list(dict.fromkeys(unroller.notes))
    return Layout(config, root, unroller.parameters, notes, uses_example)


@dataclass
class _Supply:
    """The files of one `weights` key. `headers` is None for random parameters."""

    key: str
    files: list[Path]
    headers: dict[str, Header] | None
    used: set[str] = field(default_factory=set)
    accounted_for: set[str] = field(default_factory=set)
    """Not used, and not worth a note: another mode's parameters, or a round's that is left out."""

    @property
    def label(self) -> str:
        return listing(map(str, self.files))

    @cached_property
    def depths(self) -> dict[str, int]:
        """For each prefix of a name: how many numbered rounds follow it, which may be 0."""
        depths: dict[str, int] = {}
        for name in self.headers or ():
            prefix = ""
            for part in name.split("."):
                rounds = int(part[:9]) + 1 if part.isascii() and part.isdigit() else 0
                depths[prefix] = max(depths.get(prefix, 0), rounds)
                prefix += f"{part}."
        return depths

    def take(self, name: str, axes: str, needed_by: str) -> Header | None:
        self.used.add(name)
        if self.headers is None:
            return None
        if name not in self.headers:
            step = name.rpartition(".")[0]
            nearby = sorted(self.headers, key=lambda other: not other.startswith(step))
            raise AssemblyError(
                f"{needed_by} needs the parameter {name} [{axes}], which is not in {self.label}. "
                f"It holds {listing(nearby) or 'nothing'}. Name a file that has it, or say "
                f"{self.key.removeprefix('example.')}weights=random."
            )
        return self.headers[name]

    def leftovers(self) -> list[str]:
        unused = [
            n for n in self.headers or () if n not in self.used and n not in self.accounted_for
        ]
        if unused and not self.used:
            raise AssemblyError(
                f"No parameter is taken from {self.label}: the steps name their own `weights` or "
                f"need none. Remove {self.key}weights, or the steps' own."
            )
        return [f"Not used from {self.label}: {listing(unused)}."] if unused else []


class _Unroller:
    def __init__(self) -> None:
        self.supplies: dict[str, _Supply] = {}
        self.parameters: dict[str, Header | None] = {}
        self.notes: list[str] = []
        self.calls = 0

    def supply(self, names: list[str], key: str) -> _Supply:
        if key not in self.supplies:
            files = file_paths(names, f"{key}weights")
            self.supplies[key] = _Supply(key, files, read_headers(files) if files else None)
        return self.supplies[key]

    def unroll(self, step: Step, prefix: str, supply: _Supply | None, stored: str) -> Unrolled:
        """`prefix` leads the step's `state_dict` keys, and `stored` its names in the supply."""
        if step.fields.weights:
            supply, stored = self.supply(step.fields.weights, step.key), ""
        held = supply.depths.get(stored) if supply else None
        repeat = self._repeat(step, held)
        sets = 1 if step.fields.shared else repeat or 1
        if supply and held is not None:
            self._check_depth(step, supply, stored, sets, held)
        if sets > 1:
            _refuse_inner_files(step, sets)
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

    def _check_depth(self, step: Step, supply: _Supply, stored: str, sets: int, held: int) -> None:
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

    def _take_parameters(
        self, step: Step, prefix: str, supply: _Supply | None, stored: str
    ) -> None:
        assert step.op
        self.calls += 1
        if self.calls > MAX_CALLS:
            raise AssemblyError(f"A pipeline runs at most {MAX_CALLS} ops. Lower `repeat`.")
        needed_by = f"Step {prefix[:-1]} ({step.op.name})" if prefix else step.op.name
        for name, spec in step.op.signature(step.options).held_by("parameters").items():
            if supply is None:
                raise AssemblyError(
                    f"{needed_by} has no parameters. Name them with {step.key}weights=FILE, or say "
                    f"{step.key}weights=random for untrained ones."
                )
            self.parameters[prefix + name] = supply.take(stored + name, spec.axes, needed_by)
        if supply:
            supply.accounted_for.update(stored + n for n in step.op.any_mode.held_by("parameters"))


def _refuse_inner_files(repeated: Step, sets: int) -> None:
    """Numbers in such a file could count the step's own rounds or those around it."""
    for step in list(repeated.walk())[1:]:
        if step.fields.weights not in (None, [RANDOM]):
            raise AssemblyError(
                f"{step.key}weights names one file for {sets} rounds, each with its own "
                f"parameters. Put them in {repeated.key}weights under their full names, or say "
                f"{repeated.key}shared=true."
            )


def file_paths(names: list[str], key: str) -> list[Path]:
    """The files that `inputs` or `weights` names: none for `random`."""
    if names == [RANDOM]:
        return []
    if RANDOM in names:
        raise AssemblyError(f"{key} is either `random` or files, not both.")
    return [Path(name) for name in names]
