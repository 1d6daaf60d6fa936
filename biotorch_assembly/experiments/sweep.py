"""A sweep's folder: which job has which number, and what is left to do."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from biotorch_assembly import __version__
from biotorch_assembly.assembly.config.paths import with_paths
from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.graph.nodes import distinct_masks
from biotorch_assembly.assembly.plan import Plan, plan_run
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.digests import file_digests
from biotorch_assembly.experiments.documents import Document, flattened
from biotorch_assembly.experiments.folder import (
    BUNDLE,
    INCOMPLETE,
    LOCK,
    MANIFEST,
    REPORT,
    SWEEP,
    TENSOR_FILES,
    holds_result,
    locked,
    replace_text,
    writing_to,
)
from biotorch_assembly.experiments.machine import PACKAGE
from biotorch_assembly.experiments.manifest import FORMAT_VERSION, own_code, recorded_config
from biotorch_assembly.experiments.overviews import SUPERSEDED, is_report, supersede
from biotorch_assembly.experiments.stored import open_run, read_record

SUMMARY = "summary.csv"

NOT_A_RECORD = (
    "A sweep keeps its record under that name. If the file is yours, rename it or choose another "
    "folder."
)

Values = dict[str, bool | int | float | str]


class JobRecord(BaseModel):
    number: int
    folder: str
    """Relative to the sweep's folder."""
    values: Values
    status: Literal["ok", "failed", "not run"] = "not run"
    message: str = ""
    metrics: dict[str, float] = {}


class SweepRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    command: list[str] = []
    jobs: list[JobRecord] = []
    former_jobs: list[JobRecord] = []
    """Finished by an earlier command into this folder. Their numbers stay theirs."""
    reference: str | None = None
    baseline: str = ""
    """What distances are measured from. Empty until the sweep has been summarised."""
    summary_sha256: str = ""
    """Tells the summary as it was written from one that was edited since."""

    def save(self, out: Path) -> None:
        replace_text(out / SWEEP, json.dumps(self.model_dump(), indent=1) + "\n")


def open_sweep(out: Path) -> SweepRecord | None:
    if os.path.lexists(out / SWEEP):
        sweep = read_record(out / SWEEP, SweepRecord, NOT_A_RECORD)
        # Every release writes these. Their defaults would let any JSON object pass.
        if not sweep.model_fields_set >= {"format_version", "command", "jobs"}:
            raise AssemblyError(f"{out / SWEEP} is not the record of a sweep. {NOT_A_RECORD}")
        return sweep
    # Release 0.1 left only the jobs' folders. What differs among their configs was swept.
    numbers = sorted(
        int(f.parent.name) for f in out.glob(f"*/{MANIFEST}") if f.parent.name.isdecimal()
    )
    configs = [dict(flattened(open_run(out / str(n)).manifest.config)) for n in numbers]
    keys = dict.fromkeys(key for config in configs for key in config)
    swept = [key for key in keys if any(c.get(key) != configs[0].get(key) for c in configs)]
    jobs = [
        JobRecord(number=n, folder=str(n), values={k: label(c[k]) for k in swept if k in c})
        for n, c in zip(numbers, configs, strict=True)
    ]
    return SweepRecord(jobs=jobs) if jobs else None


def label(value: object) -> bool | int | float | str:
    """A swept value as one cell."""
    if isinstance(value, bool | int | float | str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


@contextmanager
def opened(
    out: Path, jobs: Sequence[tuple[Values, Path]], command: Sequence[str]
) -> Iterator[SweepRecord]:
    """Hold the folder for a sweep. Each job comes as its swept values and its own `out`."""
    if holds_result(out) or os.path.lexists(out / INCOMPLETE):
        raise AssemblyError(f"{out} belongs to a single run. Choose another out for the sweep.")
    with writing_to(out):
        _earlier_sweep(out)  # A refusal then leaves not even a lock file.
        out.mkdir(parents=True, exist_ok=True)
        with locked(out):
            earlier = _earlier_sweep(out)
            sweep = _numbered(out, jobs, earlier or SweepRecord())
            sweep.command = list(command)
            if not (earlier and _same_jobs(earlier, sweep)):
                supersede_overviews(out)
            yield sweep


def _earlier_sweep(out: Path) -> SweepRecord | None:
    if os.path.lexists(out / SWEEP):
        return open_sweep(out)
    if os.path.lexists(out / SUMMARY):
        raise AssemblyError(
            f"{out / SUMMARY} has no record of a sweep beside it, and a sweep writes its table "
            "under that name. Rename it, or choose another out."
        )
    return None


def keep_or_clear(config: Config, folder: Path) -> bool:
    """Clear a job's folder of all but a result that still holds. Returns whether one does."""
    with writing_to(folder):
        if (staging := folder / INCOMPLETE).exists():
            if not (staging / LOCK).exists() and any(staging.iterdir()):
                raise AssemblyError(f"{staging} is in the way. Rename it, or choose another out.")
            with locked(staging):  # Fails unless its run is dead.
                if (folder / BUNDLE).exists() and not holds_result(folder):
                    supersede(folder / BUNDLE)
            shutil.rmtree(staging)
        if not holds_result(folder):
            return False
        if _is_other_json(folder / MANIFEST):
            raise AssemblyError(
                f"{folder / MANIFEST} is not the manifest of a run, and this job needs its folder. "
                "Rename the folder, or choose another out."
            )
        plan = plan_run(config)
        if _still_holds(plan, folder):
            return True
        for file in plan.files:
            if file.resolve().is_relative_to(folder.resolve()):
                raise AssemblyError(f"{file} lies in this job's own folder. Choose another out.")
        supersede(folder)
    return False


def require_drawn_dropout(config: Config, swept: Iterable[str]) -> None:
    """Over a mask from the inputs a rate drops nothing, but its scale still draws a curve."""
    names = {key.rpartition(".")[2] for key in swept}
    if not any(step.op and step.op.dropout_rates & names for step in config.root.walk()):
        return
    for mask, (node, name) in distinct_masks(plan_run(config).steps).items():
        if (rate := mask.spec.dropout) in names and not (mask.key or mask.absent):
            raise AssemblyError(
                f"The inputs hold {mask.text}, so sweeping {rate} would drop nothing. To draw at "
                f"each rate, say '{node.op.step.key}masks.{name}={{source:bernoulli}}'."
            )


def is_written_by(out: Path, file: Path) -> bool:
    """Whether an earlier sweep into `out` wrote this tensor file, which a glob may now match."""
    if not file.is_relative_to(out) or not (out / SWEEP).exists():
        return False
    top = file.relative_to(out).parts[0]
    is_ours = file.name in TENSOR_FILES or file.parent.name == BUNDLE
    return is_ours and (top.isdecimal() or top == SUPERSEDED)


def supersede_overviews(out: Path) -> None:
    """They describe jobs that are about to go, and would pass for the new ones' after a kill."""
    if (out / SUMMARY).exists():
        supersede(out / SUMMARY)
    if is_report(out / REPORT):
        supersede(out / REPORT)


def _is_other_json(manifest: Path) -> bool:
    """One of ours that is damaged does not parse, or still has its version."""
    with suppress(OSError, ValueError, RecursionError):
        stored = json.loads(manifest.read_bytes())
        return not isinstance(stored, dict) or "format_version" not in stored
    return False


def _still_holds(plan: Plan, folder: Path) -> bool:
    try:
        run = open_run(folder)
        if run.intact_outputs().real is None:
            return False
    except AssemblyError:
        return False
    then, now, settings = run.manifest.config, recorded_config(plan), plan.config.settings
    if not settings.threads:
        now["threads"] = then.get("threads")
    has_bundle = run.manifest.bundle and (folder / BUNDLE).is_dir()
    same = _essence(then, run.manifest.digests) == _essence(now, file_digests(plan.files))
    code = {PACKAGE: __version__, **own_code(plan)}
    same_code = code.items() <= run.manifest.environment.items()
    return same and same_code and bool(has_bundle or not settings.bundle)


def _essence(config: Document, digests: Mapping[str, str]) -> tuple[str, list[str]]:
    """Contents stand for paths, so that a project may move. As text, since steps have an order."""
    config = with_paths(config, lambda path: digests.get(path, Path(path).name))
    return json.dumps(sorted(config.items())), list(digests.values())


def _numbered(out: Path, jobs: Sequence[tuple[Values, Path]], earlier: SweepRecord) -> SweepRecord:
    """A job keeps its number when values or files are added around it."""
    known = [*earlier.jobs, *earlier.former_jobs]
    by_key = dict(zip(_keys([job.values for job in known]), known, strict=True))
    kept = [by_key.pop(key, None) for key in _keys([values for values, _ in jobs])]
    former = [job for job in by_key.values() if holds_result(out / job.folder)]
    taken = {job.number for job in [*kept, *former] if job}
    free = (number for number in count() if number not in taken)
    records = []
    for (values, own_out), old in zip(jobs, kept, strict=True):
        number = old.number if old else next(free)
        folder = os.path.relpath(own_out.resolve() / str(number), out.resolve())
        records.append(JobRecord(number=number, folder=folder, values=values))
    return SweepRecord(jobs=records, former_jobs=former, summary_sha256=earlier.summary_sha256)


def _keys(jobs: Sequence[Values]) -> Iterator[tuple[str, int]]:
    """Equal jobs, as in seed=0,0, are told apart by their order."""
    seen: Counter[str] = Counter()
    for values in jobs:
        key = json.dumps(values, sort_keys=True)
        seen[key] += 1
        yield key, seen[key]


def _same_jobs(first: SweepRecord, second: SweepRecord) -> bool:
    return [job.values for job in first.jobs] == [job.values for job in second.jobs]
