"""A command as its jobs: one for each combination of swept values and input files."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, cast

from hydra.core.utils import setup_globals
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.cli.arguments import (
    HYDRA_FOLDER,
    HYDRA_KEY,
    Setting,
    literal,
    read_settings,
    require_few_jobs,
)
from biotorch_assembly.cli.terminal import print_error, say
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.experiments.definition import Experiment, read_experiment
from biotorch_assembly.experiments.folder import new_folder_name
from biotorch_assembly.experiments.input_files import input_choices
from biotorch_assembly.files.existing import absolute_path

Action = Callable[[Config, Path], None]


@dataclass(frozen=True)
class Job:
    """Its config, or the mistake that keeps it from having one."""

    values: dict[str, Any]
    config: Config | AssemblyError
    out: Path


@dataclass(frozen=True)
class Request:
    jobs: list[Job]
    is_sweep: bool
    reference: Path | None
    hydra_overrides: list[str]


def launch(action: Action, arguments: Sequence[str], *, sweep: bool = False) -> None:
    """Apply `action` to the config and the run folder of each job. A failure stops no other job."""
    apply(action, read_request(arguments, sweep=sweep))


def apply(action: Action, request: Request) -> None:
    failed = []
    for number, job in enumerate(request.jobs):
        if request.is_sweep:
            say(f"\n{job_title(number, job.values)}", style="bold")
        try:
            if isinstance(job.config, AssemblyError):
                raise job.config
            action(job.config, job.out / str(number) if request.is_sweep else job.out)
        except AssemblyError as error:
            if not request.is_sweep:
                raise
            print_error(error)
            failed.append(number)
    require_no_failure(failed)


def job_title(number: int, values: Mapping[str, Any]) -> str:
    return f"Job {number}: {' '.join(f'{key}={value}' for key, value in values.items())}"


def require_no_failure(failed: Sequence[int]) -> None:
    if failed:
        raise AssemblyError(f"Failed jobs: {listing(map(str, failed), 24)}. See above for why.")


def read_request(arguments: Sequence[str], *, sweep: bool) -> Request:
    sweep = sweep or any(argument.lstrip("+").startswith("experiment=") for argument in arguments)
    typed = {setting.key: setting for setting in read_settings(arguments, sweep=sweep)}
    name, reference = (
        typed.pop(k).values[0] if k in typed else None for k in ("experiment", "reference")
    )
    experiment = Experiment() if name is None else read_experiment(name)
    settings = [*_unless_typed(experiment, typed), *typed.values()]
    require_few_jobs(math.prod(len(setting.values) for setting in settings))

    setup_globals()  # Hydra's resolvers, such as ${now:...}.
    default_out, jobs = new_folder_name(), []
    for values in product(*(setting.values for setting in settings)):
        chosen = list(zip(settings, values, strict=True))
        overrides = {
            s.key: value if s.key in typed else _literal(experiment.located(s.key, value))
            for s, value in chosen
        }
        swept = {setting.key: value for setting, value in chosen if setting.swept}
        for job in _jobs(swept, overrides, experiment, default_out):
            jobs.append(job)
            require_few_jobs(len(jobs))

    sweep = sweep or bool(jobs[0].values)
    for_hydra = list(filter(HYDRA_KEY.match, arguments))
    for argument in filter(HYDRA_FOLDER.match, for_hydra):
        raise AssemblyError(f"{argument} does not move the results. Write out=FOLDER.")
    if not sweep and (for_hydra or reference):
        key = for_hydra[0] if for_hydra else "reference"
        raise AssemblyError(f"{key} applies to a sweep: add -m, or leave it out.")
    reference = reference or experiment.reference
    return Request(jobs, sweep, absolute_path(reference) if reference else None, for_hydra)


def _unless_typed(experiment: Experiment, typed: Mapping[str, Setting]) -> Iterator[Setting]:
    for key, values in experiment.sweep.items():
        if not any(f"{key}.".startswith(f"{other}.") for other in typed):
            yield Setting(key, values, swept=True)


def _literal(value: Any) -> Any:
    return literal(value) if isinstance(value, str) else value


def _jobs(
    swept: dict[str, Any], overrides: dict[str, Any], experiment: Experiment, default_out: Path
) -> Iterator[Job]:
    """One job, or one for each file where `inputs` names a folder or a glob."""
    nested = experiment.config
    try:
        nested = _nested(overrides)
        config = _config(nested, experiment)
        inputs, own_out = config.settings.inputs or [], Path(config.settings.out or default_out)
        choices = [input_choices(name, own_out) for name in inputs]
    except AssemblyError as error:
        out = nested.get("out") or overrides.get("out") or experiment.config.get("out")
        yield Job(swept, error, absolute_path(out) if isinstance(out, str) else default_out)
        return
    files = [(found or {"": name}).items() for name, found in zip(inputs, choices, strict=True)]
    require_few_jobs(math.prod(map(len, files)))
    for chosen in product(*files):
        job = Job(swept, config, own_out)
        if label := " + ".join(filter(None, (label for label, _ in chosen))):
            own = with_settings(config, inputs=[file for _, file in chosen])
            job = replace(job, values=swept | {"file": label}, config=own)
        yield job


def with_settings(config: Config, **settings: Any) -> Config:
    return replace(config, settings=config.settings.model_copy(update=settings))


def _nested(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """As Hydra applies `++key=value`."""
    tree = OmegaConf.create()
    try:
        for key, value in overrides.items():
            OmegaConf.update(tree, key, value, merge=True, force_add=True)
        return cast(dict[str, Any], OmegaConf.to_container(tree, resolve=True))
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise AssemblyError(f"The overrides do not fit together: {cause}") from None


def _config(overrides: dict[str, Any], experiment: Experiment) -> Config:
    source = overrides.get("config") or experiment.config
    if overrides.get("config") and experiment.config.keys() - {"description", "out"}:
        raise AssemblyError("The experiment has a config of its own. Say pipeline=FILE instead.")
    if not isinstance(source, str | dict):
        raise AssemblyError("config names one file. To run each of several, use -m config=a,b.")
    rest = {key: value for key, value in overrides.items() if key != "config"}
    if "out" in experiment.config:
        rest.setdefault("out", experiment.config["out"])
    return load_config(source, rest)
