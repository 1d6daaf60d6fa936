"""One job of a sweep, ready to run in this process or another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.run import run
from biotorch_assembly.experiments.sweep import keep_or_clear

Finished = Callable[[int, str], None]
"""Told each job's number as it ends, with its error message if it failed."""


@dataclass(frozen=True)
class Task:
    number: int
    config: Config
    folder: Path
    command: Sequence[str]

    def attempt(self) -> str:
        """Returns the error message, if there is one."""
        try:
            # A scheduler may start a job again that it had stopped.
            if not keep_or_clear(self.config, self.folder):
                run(self.config, self.folder, self.command, entropy=True)
        except AssemblyError as error:
            return str(error)
        except Exception as error:  # Lack of memory or a bug in an op must stop no other job.
            return f"{type(error).__name__}: {error}"
        return ""


def run_here(tasks: Sequence[Task], _out: Path, finished: Finished) -> None:
    for task in tasks:
        finished(task.number, task.attempt())
