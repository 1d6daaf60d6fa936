"""Hydra expands a command into jobs and launches them; each job reads its config and acts."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from biotorch_assembly.assembly.config import Config
from biotorch_assembly.assembly.reader import load_config
from biotorch_assembly.cli.arguments import CHOICE_KEY, hydra_overrides, quoted
from biotorch_assembly.cli.terminal import print_error, say
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.experiments.folder import new_folder_name
from biotorch_assembly.files.shipped import CONFIGS

Action = Callable[[Config, Path], None]


def launch(action: Action, arguments: Sequence[str], *, sweep: bool) -> None:
    """Apply `action` to the config and the run folder of each job. A failure stops no other job."""
    overrides = hydra_overrides(arguments, sweep=sweep)
    jobs = _Jobs(action, sweep, new_folder_name(), os.getpid())
    # A sweep makes Hydra write files of its own, which must not mix with results.
    with TemporaryDirectory() as scratch, _reporting_hydra_errors():
        flags = ["--multirun", f"hydra.sweep.dir={quoted(scratch)}"] if sweep else []
        with _as_hydra_command([*flags, *overrides]):
            try:
                hydra.main(str(CONFIGS), "config", version_base="1.3")(jobs.run)()
            except (ValueError, TypeError) as error:
                if jobs.started:
                    raise
                # OmegaConf raises these bare, for one override that reaches into another's list.
                raise AssemblyError(f"The overrides do not fit together: {error}") from None
    if jobs.errors and sweep:
        raise AssemblyError(f"Failed jobs: {listing(jobs.errors, most=24)}. See above for why.")
    if jobs.errors:
        raise jobs.errors[""]


@dataclass
class _Jobs:
    action: Action
    sweep: bool
    default_out: Path
    launching_process: int
    started: bool = False
    errors: dict[str, AssemblyError] = field(default_factory=dict)

    def run(self, composed: DictConfig) -> None:
        self.started, number = True, ""
        if self.sweep:
            job = HydraConfig.get()
            number = str(job.job.num)
            typed = (re.sub(rf"^\+\+({CHOICE_KEY}\.)?", "", text) for text in job.overrides.task)
            say(f"\nJob {number}: {' '.join(typed)}", style="bold")
        try:
            config = _config_of(composed)
            self.action(config, Path(config.settings.out or self.default_out, number))
        except AssemblyError as error:
            self.errors[number] = error
            if self.sweep:
                print_error(error)
            # From a launcher's worker, only an exception reaches the exit code.
            if os.getpid() != self.launching_process:
                raise


def _config_of(composed: DictConfig) -> Config:
    with _reporting_hydra_errors():
        overrides = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    overrides |= overrides.pop(CHOICE_KEY, {})
    source = overrides.pop("config", None) or {}
    if not isinstance(source, str | dict):
        raise AssemblyError("config names one file. To run each of several, use -m config=a,b.")
    return load_config(source, overrides)


@contextmanager
def _reporting_hydra_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise AssemblyError(str(error).partition("\n")[0]) from None


@contextmanager
def _as_hydra_command(arguments: list[str]) -> Iterator[None]:
    """`hydra.main` reads only `sys.argv`, and lets errors out only under HYDRA_FULL_ERROR."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    typed, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        yield
    finally:
        sys.argv = typed
