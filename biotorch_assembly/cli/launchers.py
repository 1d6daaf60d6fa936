"""A sweep's jobs under one of Hydra's launchers, which sees only their numbers."""

import pickle
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Thread

import hydra
import psutil
import torch
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from biotorch_assembly.cli.arguments import literal, quoted
from biotorch_assembly.cli.jobs import with_settings
from biotorch_assembly.cli.tasks import Finished, Task
from biotorch_assembly.compute.allocator import keep_freed_memory
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.folder import new_folder_name, replace_text
from biotorch_assembly.experiments.machine import usable_cores
from biotorch_assembly.files.shipped import CONFIGS

POLL_SECONDS = 0.5


class Launcher:
    def __init__(self, overrides: Sequence[str]) -> None:
        self.overrides = list(overrides)
        for override in overrides:
            if re.match(r"\W*hydra[./]sweeper(=|\.params)", override):
                raise AssemblyError(f"{override}: sweep with key=a,b or an experiment file.")
        try:
            with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
                composed = hydra.compose("config", self.overrides, return_hydra_config=True)
        except (HydraException, OmegaConfBaseException) as error:
            extra = re.search("hydra/launcher/(joblib|submitit)", str(error))
            advice = f" Run: pip install hydra-{extra[1]}-launcher" if extra else ""
            raise AssemblyError(str(error).partition("\n")[0] + advice) from None
        self.name = composed.hydra.runtime.choices["hydra/launcher"]
        self.options = composed.hydra.launcher

    def launch(self, tasks: Sequence[Task], out: Path, finished: Finished) -> None:
        if not tasks:
            return
        # Inside `out`, since a cluster's nodes share no temporary folder.
        queue = _JobQueue(out / "launcher" / new_folder_name().name)
        threads, overrides = self._share_cores(tasks)
        for task in tasks:
            own = task.config.settings.threads or threads
            queue.put(replace(task, config=with_settings(task.config, threads=own)))
        batches, keep_logs = [[task.number for task in tasks]], False
        with queue.watched(finished):
            while batches:
                batch = batches.pop(0)
                cause = self._submit(batch, queue, overrides)
                left = [number for number in batch if not queue.has(number, "ended")]
                suspects = [number for number in left if queue.has(number, "started")]
                keep_logs |= bool(left)
                if len(batch) > 1 and suspects and self.name in ("joblib", "submitit_local"):
                    # One dead worker ends the launch. Each job that was running gets another
                    # chance alone, so that only the culprit fails.
                    batches += [[number] for number in suspects]
                    batches += filter(None, [sorted({*left} - {*suspects})])
                else:
                    for number in left:
                        queue.end(number, f"The launcher gave no result. {cause} See {queue.path}.")
        if not keep_logs:
            shutil.rmtree(queue.path, ignore_errors=True)
            with suppress(OSError):  # It goes only if it is empty.
                queue.path.parent.rmdir()

    def _share_cores(self, tasks: Sequence[Task]) -> tuple[int | None, list[str]]:
        """Threads for a job that sets none, and overrides, so that no core has two users."""
        if self.name == "submitit_slurm":
            asked = max(task.config.settings.threads or 1 for task in tasks)
            cpus = self.options.cpus_per_task or asked
            return cpus, [f"hydra.launcher.cpus_per_task={cpus}"]
        if self.name not in ("joblib", "submitit_local"):
            return None, []
        cores, each = usable_cores(), self.options.get("cpus_per_task")
        asked = max(task.config.settings.threads or each or 1 for task in tasks)
        given = self.options.get("n_jobs", -1)
        workers = given if given > 0 else max((cores + 1 + given) // asked, 1)
        workers = min(workers, len(tasks))
        share = min(max(cores // workers, 1), torch.get_num_threads())
        # Local submitit would start all jobs at once.
        key = "launcher.n_jobs" if self.name == "joblib" else "sweeper.max_batch_size"
        return each or share, [f"hydra.{key}={workers}"]

    def _submit(self, numbers: Sequence[int], queue: _JobQueue, overrides: list[str]) -> str:
        """Returns what stopped the launcher, if anything did."""
        arguments = [
            f"hydra.sweep.dir={quoted(literal(str(queue.path)))}",
            *overrides,
            *self.overrides,
            f"+job={','.join(map(str, numbers))}",
        ]
        before = set(psutil.Process().children())
        try:
            # Not hydra.main, whose argument parser fails on Python 3.14.
            with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
                application = GlobalHydra.instance().hydra
                assert application
                application.multirun("config", queue.work, arguments)
        except Exception as error:
            if self.name == "submitit_local":  # It gives up while other jobs still run.
                psutil.wait_procs(set(psutil.Process().children()) - before)
            return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        return ""


@dataclass(frozen=True)
class _JobQueue:
    """The folder through which tasks reach the workers and their outcomes come back."""

    path: Path

    def put(self, task: Task) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / f"{task.number}.task").write_bytes(pickle.dumps(task))

    def take(self, number: int) -> Task:
        return pickle.loads((self.path / f"{number}.task").read_bytes())

    def work(self, composed: DictConfig) -> None:
        keep_freed_memory()  # A worker is a process of its own.
        (self.path / f"{composed.job}.started").touch()
        self.end(composed.job, self.take(composed.job).attempt())

    def end(self, number: int, message: str) -> None:
        replace_text(self.path / f"{number}.ended", message)

    def has(self, number: int, state: str) -> bool:
        return (self.path / f"{number}.{state}").exists()

    @contextmanager
    def watched(self, finished: Finished) -> Iterator[None]:
        seen: set[Path] = set()
        stop = Event()

        def collect() -> None:
            for file in sorted(set(self.path.glob("*.ended")) - seen):
                seen.add(file)
                finished(int(file.stem), file.read_text(encoding="utf-8"))

        def watch() -> None:
            while not stop.wait(POLL_SECONDS):
                collect()

        watcher = Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
            collect()
