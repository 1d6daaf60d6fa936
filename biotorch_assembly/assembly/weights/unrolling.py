"""Which rounds each step runs, and which tensor each of their parameters is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from biotorch_assembly.assembly.config.schema import MAX_REPEAT
from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.assembly.weights.selection import Selection
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.checkpoints.names import depths
from biotorch_assembly.files.tensors import Header

MAX_CALLS = 20_000
ROUND = re.compile(r"\d\.")


@dataclass(frozen=True)
class Round:
    """One pass through a step. `number` is None in a step that does not repeat."""

    number: int | None
    parameter_prefix: str
    steps: Mapping[str, Unrolled]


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


def unroll(
    root: Step, selections: Sequence[Selection]
) -> tuple[Unrolled, dict[str, Header | None], list[str], set[Selection]]:
    """The rounds, the parameters by `state_dict` key, notes, and the selections that gave any."""
    unroller = _Unroller(root, selections)
    unrolled = unroller.unroll(root, "", None, "")
    for selection in selections:
        if not selection.reports_unused or not (unused := unroller.unused(selection)):
            continue
        if selection not in unroller.used:
            raise AssemblyError(
                f"No parameter is taken from {selection.label}: the steps name their own `weights` "
                f"or need none. Remove {selection.key}weights, or the steps' own."
            )
        unroller.notes.append(f"Not used from {selection.label}: {listing(unused)}.")
    return unrolled, unroller.parameters, unroller.notes, unroller.used


class _Unroller:
    def __init__(self, root: Step, selections: Sequence[Selection]) -> None:
        self.selections = {each.key: each for each in selections}
        ops = [(step.key, step.op, step.options) for step in root.walk() if step.op]
        self.needed = {key: op.signature(options).held_by("parameters") for key, op, options in ops}
        self.of_any_mode = {key: op.any_mode.held_by("parameters") for key, op, _ in ops}
        self.depths = {each: depths(each.headers or ()) for each in selections}
        self.left = {each: dict(each.headers or {}) for each in selections}
        self.dropped: dict[Selection, set[str]] = {each: set() for each in selections}
        self.used: set[Selection] = set()
        self.parameters: dict[str, Header | None] = {}
        self.notes: list[str] = []
        self.calls = 0

    def unroll(self, step: Step, prefix: str, selection: Selection | None, stored: str) -> Unrolled:
        """`prefix` leads the step's `state_dict` keys, and `stored` its names in the selection."""
        if step.key in self.selections:
            selection, stored = self.selections[step.key], ""
        # The rounds in the step's file: 0 for a single set, and None if there is no file.
        held = self.depths[selection].get(stored) if selection else None
        repeat = step.fields.repeat or held or None
        if repeat is None and held is None and (repeat := step.fields.example.repeat):
            self.notes.append(f"No file gives the depth, so {step.key}repeat is {repeat}.")
        if repeat is None and step.fields.shared:
            raise AssemblyError(f"{step.key}shared needs {step.key}repeat, the number of rounds.")
        sets = 1 if step.fields.shared else repeat or 1
        if selection and held is not None:
            self._check_depth(step, selection, stored, sets, held)
        if sets > 1:
            self._refuse_inner_files(step, sets)
        numbered = repeat is not None and not step.fields.shared and held != 0
        rounds = []
        for number in range(repeat or 1):
            own = f"{prefix}{number}." if numbered else prefix
            within = f"{stored}{number % sets}." if numbered or held else stored
            inner = {
                name: self.unroll(child, f"{own}{name}.", selection, f"{within}{name}.")
                for name, child in step.steps.items()
            }
            if step.op:
                self._take_parameters(step, own, selection, within)
            rounds.append(Round(number if repeat else None, own, inner))
        return Unrolled(step, rounds)

    def unused(self, selection: Selection) -> list[str]:
        """Not counting another mode's parameters, or those of a round that is left out."""
        left, dropped = self.left[selection], self.dropped[selection]
        return [n for n in left if not any(n[: m.end()] in dropped for m in ROUND.finditer(n))]

    def _check_depth(self, step: Step, file: Selection, stored: str, sets: int, held: int) -> None:
        if held > MAX_REPEAT:
            raise AssemblyError(f"{file.label} numbers more than {MAX_REPEAT} rounds.")
        if sets > max(held, 1):
            raise AssemblyError(
                f"{step.key}repeat={sets} needs {sets} sets of parameters, but {file.label} "
                f"holds {max(held, 1)}. Lower it, or say {step.key}shared=true to reuse one set."
            )
        if sets < held:
            user = step.key[:-1] or "The run"
            self.notes.append(f"{user} takes the first {sets} of {held} rounds in {file.label}.")
            self.dropped[file].update(f"{stored}{number}." for number in range(sets, held))

    def _refuse_inner_files(self, repeated: Step, sets: int) -> None:
        """Numbers in such a file could count the step's own rounds or those around it."""
        for key, inner in self.selections.items():
            if key != repeated.key and key.startswith(repeated.key) and inner.headers is not None:
                raise AssemblyError(
                    f"{key}weights names one file for {sets} rounds, each with its own "
                    f"parameters. Put them in {repeated.key}weights under their full names, or say "
                    f"{repeated.key}shared=true."
                )

    def _take_parameters(
        self, step: Step, prefix: str, selection: Selection | None, stored: str
    ) -> None:
        self.calls += 1
        if self.calls > MAX_CALLS:
            raise AssemblyError(f"A pipeline runs at most {MAX_CALLS} ops. Lower `repeat`.")
        needed, headers = self.needed[step.key], selection.headers if selection else {}
        try:
            for name in needed:
                self.parameters[prefix + name] = None if headers is None else headers[stored + name]
        except KeyError as error:
            raise AssemblyError(self._lacking(step, prefix, selection, *error.args)) from None
        if selection and needed:
            self.used.add(selection)
        if selection and (left := self.left[selection]):
            for name in self.of_any_mode[step.key]:
                left.pop(stored + name, None)

    def _lacking(self, step: Step, prefix: str, selection: Selection | None, name: str) -> str:
        assert step.op
        user = f"Step {prefix[:-1]} ({step.op.name})" if prefix else step.op.name
        if not selection:
            return (
                f"{user} has no parameters. Name them with {step.key}weights=FILE, or say "
                f"{step.key}weights=random for untrained ones."
            )
        signature = step.op.signature(step.options)
        held, key = selection.headers or {}, selection.key
        scope, _, leaf = name.rpartition(".")
        scopes = [other.removesuffix(f".{name}") for other in held if other.endswith(f".{name}")]
        if selection.block_label:
            advice = f"{selection.block_label} has none: leave out the option that calls for it."
        elif scopes and selection not in self.used:
            advice = f"It has one under {listing(scopes)}. Pick one with {key}prefix=NAME."
        else:
            nearby = sorted(held, key=lambda other: not other.startswith(scope))
            advice = f"It holds {listing(nearby) or 'nothing'}."
            if any(step.fields.read.get(n, n) in held for n in signature.held_by("activations")):
                advice += " Are inputs and weights swapped?"
            advice += f" Name a file that has it, or say {key}weights=random."
        return (
            f"{user} needs the parameter {name} [{signature.inputs[leaf].axes}], which is not in "
            f"{selection.label}. {advice}"
        )
