"""A sweep as one table."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.compare import difference
from biotorch_assembly.experiments.folder import MANIFEST, OUTPUTS, replace_text
from biotorch_assembly.experiments.manifest import STATISTICS
from biotorch_assembly.experiments.stored import Manifest, TensorFile, open_run
from biotorch_assembly.experiments.sweep import SUMMARY, SweepRecord

# A spreadsheet reads a cell that starts with one of these as a formula.
FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def measure(sweep: SweepRecord, out: Path, reference: Mapping[str, Tensor] | None) -> None:
    """Fill in each job's status and metrics from its folder."""
    sweep.baseline = sweep.reference or ""
    for job in sweep.jobs:
        folder = out / job.folder
        if job.status == "failed" or not (folder / MANIFEST).exists():
            continue
        try:
            manifest, outputs = open_run(folder).manifest, TensorFile(folder / OUTPUTS)
            if reference is None:
                reference, sweep.baseline = dict(outputs), f"job {job.number}"
            job.status, job.metrics = "ok", dict(_metrics(manifest, outputs, reference))
        except AssemblyError as error:
            job.status, job.message = "failed", str(error)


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


def write_summary(sweep: SweepRecord, out: Path) -> None:
    header, rows = table(sweep, metric_keys(sweep))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_as_text(cell) for cell in row] for row in [header, *rows])
    # Excel needs the byte order mark to read UTF-8. Where ASCII suffices, no reader trips on it.
    replace_text(out / SUMMARY, "\ufeff" * (not text.getvalue().isascii()) + text.getvalue())


def shown(number: float) -> str:
    return f"{number:.4g}"


def _as_text(cell: Any) -> Any:
    steers = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_SIGNS)
    return f"'{cell}" if steers else cell


def _metrics(
    manifest: Manifest, outputs: Mapping[str, Tensor], reference: Mapping[str, Tensor]
) -> Iterator[tuple[str, float]]:
    yield "seconds", manifest.seconds
    if manifest.peak_memory_bytes:
        yield "memory_mb", manifest.peak_memory_bytes / 1e6
    for name, output in manifest.outputs.items():
        yield from ((f"{name}.{key}", getattr(output, key)) for key in STATISTICS)
        if name in reference and name in outputs:
            found = difference(name, reference[name], outputs[name])
            if found.rms_error is not None and found.max_error is not None:
                yield f"{name}.distance", found.rms_error
                yield f"{name}.max_distance", found.max_error
    yield from ((f"{name}.entropy", value) for name, value in manifest.entropy.items())
