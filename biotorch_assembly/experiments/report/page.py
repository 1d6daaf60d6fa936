"""Gather what a report shows, and fill the page."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2
from torch import Tensor

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.documents import Document
from biotorch_assembly.experiments.folder import INCOMPLETE, MANIFEST, REPORT, VIEWS
from biotorch_assembly.experiments.manifest import input_files
from biotorch_assembly.experiments.names import read_names
from biotorch_assembly.experiments.overviews import require_no_other_page, write_page
from biotorch_assembly.experiments.replay import recompute
from biotorch_assembly.experiments.report.curves import curves
from biotorch_assembly.experiments.report.maps import figure
from biotorch_assembly.experiments.stored import (
    StepRecord,
    StoredRun,
    TensorFile,
    ViewRecord,
    open_run,
    open_tensors,
)
from biotorch_assembly.experiments.summary import measure, metric_keys, shown, table
from biotorch_assembly.experiments.sweep import SweepRecord, open_sweep
from biotorch_assembly.files.checkpoints.names import without_rounds


@dataclass
class Stage:
    """All rounds of one step."""

    name: str
    first: StepRecord
    rounds: int = 0
    seconds: float = 0


def write_report(folder: Path) -> tuple[Path, Path | None]:
    """Returns the report, and where an old one went that may have been edited."""
    require_no_other_page(folder / REPORT)
    is_run = folder.is_file() or any((folder / name).exists() for name in (MANIFEST, INCOMPLETE))
    if not is_run and (sweep := open_sweep(folder)):
        content = _sweep(sweep, folder)
    else:
        run = open_run(folder)
        folder, content = run.folder, {"runs": [_run(run, "")]}
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"shown": shown, "typed": shlex.join}
    page = pages.get_template("page.html").render(title=folder.resolve().name, **content)
    return folder / REPORT, write_page(folder / REPORT, page)


def _sweep(sweep: SweepRecord, folder: Path) -> Document:
    if not sweep.baseline:
        measure(sweep, folder, open_tensors(Path(sweep.reference)) if sweep.reference else None)
    # A job's folder may have been deleted to save space. Its row is still there.
    finished = [
        j for j in sweep.jobs if j.status == "ok" and (folder / j.folder / MANIFEST).exists()
    ]
    # The two ends of a sweep tend to differ most.
    ends = {job.number: job for job in finished[:1] + finished[-1:]}
    runs = []
    for number, job in ends.items():
        values = " ".join(f"{key}={value}" for key, value in job.values.items())
        runs.append(_run(open_run(folder / job.folder), f"Job {number}: {values}"))
    header, rows = table(sweep, metric_keys(sweep), shown)
    return {"sweep": sweep, "header": header, "rows": rows, "curves": curves(sweep), "runs": runs}


def _run(run: StoredRun, heading: str) -> Document:
    manifest = run.manifest
    steps, records, names, problem = manifest.steps, manifest.views, manifest.names, ""
    values: Mapping[str, Tensor] = {}
    try:
        if records is None:
            # Release 0.1 stored neither views nor shapes.
            plan, recording = recompute(run, {"device": "cpu"})
            names, views = read_names(input_files(plan)), recording.views
            records = {k: ViewRecord.model_validate(v._asdict()) for k, v in views.items()}
            values = {name: view.values for name, view in views.items()}
            steps = [
                StepRecord.model_validate(again | {"seconds": step.seconds})
                for step, again in zip(steps, recording.steps, strict=True)
            ]
        elif records:
            values = TensorFile(run.folder / VIEWS)
    except AssemblyError as error:
        problem = f"No maps: {error}"
    figures = [figure(k, v, values[k], names) for k, v in (records or {}).items() if k in values]
    return {
        "heading": heading,
        "manifest": manifest,
        "stages": _stages(steps),
        "figures": figures,
        "problem": problem,
        "config": json.dumps(manifest.config, indent=2, ensure_ascii=False),
    }


def _stages(steps: list[StepRecord]) -> list[Stage]:
    stages: dict[str, Stage] = {}
    for step in steps:
        name = without_rounds(f"{step.name}.")[:-1]
        stage = stages.setdefault(name, Stage(name, step))
        stage.rounds += 1
        stage.seconds += step.seconds
    return list(stages.values())
