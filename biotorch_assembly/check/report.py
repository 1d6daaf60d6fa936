"""The verdicts of a check, and their wording."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from biotorch_assembly.check.saved import loading_lines, spelt
from biotorch_assembly.check.trials import Failure, Trial
from biotorch_assembly.files.formats import dtype_name

MARGIN = 25


@dataclass(frozen=True)
class Verdict:
    name: str
    cases: int
    """How many were tried. With none, the property does not apply to the op."""
    failure: Failure | None = None
    file: Path | None = None
    same_as: str | None = None
    """An earlier property whose failure shrank to the same one."""

    @property
    def finding(self) -> str:
        failure = self.failure
        return f"{failure.fault}\n{'':{MARGIN}}{_setting(failure.trial)}" if failure else ""

    def __str__(self) -> str:
        if self.failure:
            mark, text = "FAIL", f"the same as {self.same_as}" if self.same_as else self.finding
        else:
            mark, text = ("ok", f"{self.cases} cases") if self.cases else ("-", "does not apply")
        return f"{mark:6}{self.name}".ljust(MARGIN) + text


@dataclass(frozen=True)
class Report:
    op: str
    function_name: str
    verdicts: list[Verdict]
    notes: list[str]

    @property
    def failed(self) -> list[str]:
        """The names of the properties that do not hold."""
        return [verdict.name for verdict in self.verdicts if verdict.failure]

    @property
    def passed(self) -> bool:
        return not self.failed

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join([*map(str, self.verdicts), *self.conclusion()])

    def conclusion(self) -> Iterator[str]:
        """What follows the line per property."""
        yield from (f"Note: {note}" for note in self.notes)
        yield from self._tracebacks()
        if first := next((verdict for verdict in self.verdicts if verdict.file), None):
            assert first.file and first.failure
            yield f"\nEach smallest failing case is in {first.file.parent}. To repeat the first:"
            lines = loading_lines(first.failure.trial, first.file, self.function_name)
            yield indent("\n".join(lines), "  ") + "\n"
        tried = sum(bool(verdict.cases) for verdict in self.verdicts)
        outcome, count = ("agrees with", tried) if self else ("differs from", len(self.failed))
        yield f"{self.function_name} {outcome} the op {self.op} in {count} of {tried} properties."

    def _tracebacks(self) -> Iterator[str]:
        """One for each place in the code, since a message may differ only in its sizes."""
        places = set()
        for verdict in self.verdicts:
            if verdict.failure and (traceback := verdict.failure.fault.traceback):
                place = traceback.rpartition('  File "')[2].partition("\n")[0]
                if place not in places:
                    yield f"\nIn {verdict.name}:\n{indent(traceback, '  ')}"
                places.add(place)


def _setting(trial: Trial) -> str:
    recipe, case = trial.recipe, trial.case
    parts = [
        " ".join(f"{axis}={size}" for axis, size in case.sizes.items()),
        dtype_name(case.dtype),
        *spelt(case.options),
    ]
    if case.signature.held_by("masks") and recipe.masks != "full":
        parts.append(f"{recipe.only_mask or 'masks'}: {recipe.masks}")
    if case.signature.held_by("structure") and recipe.indices != "scattered":
        parts.append(f"indices: {recipe.indices}")
    if recipe.layout:
        parts.append(f"strides: {recipe.layout}")
    if recipe.gain != 1:
        parts.append(f"activations × {recipe.gain:g}" if recipe.gain else "some activations 0")
    if recipe.huge:
        parts.append(f"{recipe.huge[0]} × {recipe.huge[1]:g}")
    if recipe.poison is not None:
        parts.append(f"excluded payloads: {recipe.poison:g}")
    return f"at {', '.join(parts)}"
