"""A sweep as one table."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.compare import distances
from biotorch_assembly.experiments.digests import file_digest
from biotorch_assembly.experiments.folder import MANIFEST, replace_text
from biotorch_assembly.experiments.machine import PACKAGE
from biotorch_assembly.experiments.manifest import STATISTICS
from biotorch_assembly.experiments.overviews import supersede, text_digest
from biotorch_assembly.experiments.stored import Manifest, TensorFile, open_run
from biotorch_assembly.experiments.sweep import SUMMARY, JobRecord, SweepRecord

# A spreadsheet reads a cell that starts with one of these as a formula.
FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def measure(sweep: SweepRecord, out: Path, reference: TensorFile | None) -> None:
    """Fill in each job's status and metrics from its folder."""
    sweep.baseline = sweep.reference or ""
    runs = {}
    for job in sweep.jobs:
        if job.status != "failed" and (out / job.folder / MANIFEST).exists():
            with _failing(job):
                runs[job.number] = open_run(out / job.folder)
    outdated = _outdated([run.manifest for run in runs.values()])
    for job in (job for job in sweep.jobs if job.number in runs):
        with _failing(job):
            manifest, outputs = runs[job.number].manifest, runs[job.number].outputs()
            for name in (name for name, _ in _sources(manifest).items() & outdated):
                raise AssemblyError(
                    f"{name} changed during the sweep, so this job cannot be compared with the "
                    "later ones. Run the same command again to redo it."
                )
            if reference is None:
                reference, sweep.baseline = outputs.loaded(), f"job {job.number}"
            job.status, job.metrics = "ok", dict(_metrics(manifest, outputs, reference))


@contextmanager
def _failing(job: JobRecord) -> Iterator[None]:
    try:
        yield
    except AssemblyError as error:
        job.status, job.message = "failed", str(error)


def _sources(manifest: Manifest) -> dict[str, str]:
    """The files and the code that a job ran on, each with its digest or version."""
    code = manifest.environment.items()
    return manifest.digests | {k: v for k, v in code if k == PACKAGE or k.startswith("op.")}


def _outdated(manifests: Sequence[Manifest]) -> set[tuple[str, str]]:
    """Where jobs read different bytes under one name: each version but the present or last one."""
    versions: dict[str, list[str]] = defaultdict(list)
    for manifest in sorted(manifests, key=lambda manifest: manifest.created):
        for name, version in _sources(manifest).items():
            versions[name].append(version)
    outdated = set()
    for name, seen in versions.items():
        if len(set(seen)) > 1:
            now = file_digest(Path(name)) if os.path.isfile(name) else ""  # noqa: PTH113
            current = now if now in seen else seen[-1]
            outdated |= {(name, version) for version in seen if version != current}
    return outdated


def swept_keys(sweep: SweepRecord) -> list[str]:
    return list(dict.fromkeys(key for job in sweep.jobs for key in job.values))


def metric_keys(sweep: SweepRecord) -> list[str]:
    return list(dict.fromkeys(key for job in sweep.jobs for key in job.metrics))


def unlike_conditions(sweep: SweepRecord, manifests: Sequence[Manifest]) -> list[str]:
    """What differs among the jobs without being swept, as after resuming on another machine."""
    seen = defaultdict(set)
    for manifest in manifests:
        for key, value in manifest.conditions.items():
            seen[key].add(str(value))
    return [key for key in seen if len(seen[key]) > 1 and key not in swept_keys(sweep)]


def table(
    sweep: SweepRecord, metrics: list[str], show: Callable[[float], Any] = float
) -> tuple[list[str], list[list[Any]]]:
    """The header and a row per job. What a job does not have is an empty string."""
    swept = swept_keys(sweep)
    rows = [
        [
            job.number,
            *(job.values.get(key, "") for key in swept),
            job.status,
            *(show(job.metrics[key]) if key in job.metrics else "" for key in metrics),
            job.message,
        ]
        for job in sweep.jobs
    ]
    return ["job", *swept, "status", *metrics, "message"], rows


def write_summary(sweep: SweepRecord, out: Path) -> Path | None:
    """With the record that knows it. Returns where the old one went, if it may have been edited."""
    header, rows = table(sweep, metric_keys(sweep))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_as_text(cell) for cell in row] for row in [header, *rows])
    # Excel needs the byte order mark to read UTF-8. Where ASCII suffices, no reader trips on it.
    content = text.getvalue() if text.getvalue().isascii() else f"\ufeff{text.getvalue()}"
    file, moved = out / SUMMARY, None
    if os.path.lexists(file) and not (file.is_file() and file_digest(file) == sweep.summary_sha256):
        moved = supersede(file)
    sweep.summary_sha256 = text_digest(content)
    sweep.save(out)
    replace_text(file, content)
    return moved


def shown(number: float) -> str:
    return f"{number:.4g}"


def _as_text(cell: Any) -> Any:
    steers = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_SIGNS)
    return f"'{cell}" if steers else cell


def _metrics(
    manifest: Manifest, outputs: TensorFile, reference: TensorFile
) -> Iterator[tuple[str, float]]:
    yield "seconds", manifest.seconds
    if manifest.peak_memory_bytes:
        yield "memory_mb", manifest.peak_memory_bytes / 1e6
    for name, output in manifest.outputs.items():
        yield from ((f"{name}.{key}", getattr(output, key)) for key in STATISTICS)
        if name in reference and name in outputs:
            a, b = reference[name], outputs[name]
            if a.shape == b.shape:
                rms, largest = distances(name, a, b, (reference.real, outputs.real))
                yield from ((f"{name}.distance", rms), (f"{name}.max_distance", largest))
    yield from ((f"{name}.entropy", value) for name, value in manifest.entropy.items())
