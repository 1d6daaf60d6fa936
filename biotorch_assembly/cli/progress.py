"""A progress bar with the time left, on a terminal only."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from biotorch_assembly.experiments.recording import Progress


@contextmanager
def progress_bar(what: str) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        what,
        progress.TimeRemainingColumn(),
        "left",
        console=Console(stderr=True),
        transient=True,
        # A job may take minutes, and Rich's default forgets all but the last 30 seconds.
        speed_estimate_period=24 * 3600,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
