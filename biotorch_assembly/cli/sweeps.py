"""Run what a sweep has left to do, and end in its table."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.cli.jobs import Job, Request, job_title, require_no_failure
from biotorch_assembly.cli.launchers import Launcher
from biotorch_assembly.cli.progress import progress_bar
from biotorch_assembly.cli.tasks import Task, run_here
from biotorch_assembly.cli.terminal import print_error, print_table, say, say_written
from biotorch_assembly.cli.verbs import say_notes
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.folder import holds_result
from biotorch_assembly.experiments.overviews import SUPERSEDED
from biotorch_assembly.experiments.stored import open_run, open_tensors
from biotorch_assembly.experiments.summary import (
    measure,
    metric_keys,
    shown,
    table,
    unlike_conditions,
    write_summary,
)
from biotorch_assembly.experiments.sweep import (
    SUMMARY,
    JobRecord,
    SweepRecord,
    keep_or_clear,
    label,
    opened,
    require_drawn_dropout,
    supersede_overviews,
)

MAX_NOTES = 8
MAX_ALIKE_COLUMNS = 4


def run_sweep(request: Request, command: Sequence[str]) -> None:
    launch = Launcher(request.hydra_overrides).launch if request.hydra_overrides else run_here
    reference = open_tensors(request.reference).loaded() if request.reference else None
    valid = [job for job in request.jobs if isinstance(job.config, Config)]
    if not valid and len({str(job.config) for job in request.jobs}) == 1:
        raise AssemblyError(str(request.jobs[0].config))
    out = (valid or request.jobs)[0].out
    places = [
        (
            {key: label(v) for key, v in job.values.items()},
            job.out if isinstance(job.config, Config) else out,
        )
        for job in request.jobs
    ]
    with opened(out, places, command) as sweep:
        sweep.reference = str(request.reference) if request.reference else None
        tasks = list(_left_to_do(request.jobs, sweep, out))
        sweep.save(out)
        records, done = {record.number: record for record in sweep.jobs}, count(1)
        try:
            with progress_bar("jobs") as progress:

                def finished(number: int, message: str) -> None:
                    if message:
                        _fail(records[number], message)
                    progress(next(done), len(tasks))

                progress(0, len(tasks))
                launch(tasks, out, finished)
        finally:  # Also after Ctrl-C.
            unfailed = [record for record in sweep.jobs if record.status != "failed"]
            measure(sweep, out, reference)
            for record in (record for record in unfailed if record.status == "failed"):
                _fail(record, record.message)
            try:
                old_summary = write_summary(sweep, out)
            finally:  # Also on a full disk.
                _show(sweep, out)
            say_written(out / SUMMARY, old_summary)
    require_no_failure([record.number for record in sweep.jobs if record.status != "ok"])


def _left_to_do(jobs: Sequence[Job], sweep: SweepRecord, out: Path) -> Iterator[Task]:
    kept = redone = 0
    with progress_bar("jobs checked") as progress:
        for done, (job, record) in enumerate(zip(jobs, sweep.jobs, strict=True)):
            progress(done, len(jobs))
            folder = job.out / str(record.number)
            try:
                if isinstance(job.config, AssemblyError):
                    raise job.config
                require_drawn_dropout(job.config, job.values)
                had_result = holds_result(folder)
                if keep_or_clear(job.config, folder):
                    kept += 1
                else:
                    redone += had_result
                    yield Task(record.number, job.config, folder, sweep.command)
            except AssemblyError as error:
                _fail(record, str(error))
    if kept:
        say(f"{kept} of {len(jobs)} jobs are done already.")
    if redone:
        supersede_overviews(out)
        say(f"{redone} of {len(jobs)} jobs are out of date, and move to {out / SUPERSEDED}.")


def _fail(record: JobRecord, message: str) -> None:
    record.status, record.message = "failed", message
    print_error(AssemblyError(f"{job_title(record.number, record.values)}\n{message}"))


def _show(sweep: SweepRecord, out: Path) -> None:
    manifests = [open_run(out / job.folder).manifest for job in sweep.jobs if job.status == "ok"]
    notes = list(dict.fromkeys(note for manifest in manifests for note in manifest.notes))
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"The jobs' manifests hold {len(notes) - MAX_NOTES} more notes."]
    if unlike := unlike_conditions(sweep, manifests):
        notes.append(f"The jobs did not all run alike: they differ in {', '.join(unlike)}.")
    metrics = metric_keys(sweep)
    if sweep.reference and manifests and not any(key.endswith(".distance") for key in metrics):
        notes.append(f"{sweep.reference} has no tensor of an output's name and shape.")
    synthetic = any(manifest.synthetic_inputs for manifest in manifests)
    say_notes(synthetic, any(manifest.untrained_parameters for manifest in manifests), notes)

    kept = {name.split(".")[-1] for manifest in manifests for name in manifest.outputs}

    def first(ending: str) -> list[str]:
        """That of a result that the run keeps, if there is one, and more for jobs without it."""
        keys = [key for key in metrics if key.endswith(ending)]
        keys.sort(key=lambda key: key.removesuffix(ending).split(".")[-1] not in kept)
        columns: list[str] = []
        for job in sweep.jobs:
            if job.metrics.keys().isdisjoint(columns):
                columns += [key for key in keys if key in job.metrics][:1]
        return columns[:MAX_ALIKE_COLUMNS]

    endings = ("seconds", "memory_mb", ".mean", ".std", ".distance", ".entropy")
    chosen = [key for ending in endings for key in first(ending)]
    header, rows = table(sweep, chosen, shown)
    print_table(header[:-1], ([*map(str, row[:-1])] for row in rows), numbers=len(chosen))
    if first(".distance"):
        say(f"Distance is the RMS difference from {sweep.baseline}. The CSV has every column.")
