"""Compute a stored run again, wherever its folder and files now are."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from biotorch_assembly.assembly.config.paths import with_paths
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.bundle import CONFIG
from biotorch_assembly.experiments.compare import Difference, changed_values, compare_tensors
from biotorch_assembly.experiments.digests import file_digest
from biotorch_assembly.experiments.folder import BUNDLE
from biotorch_assembly.experiments.manifest import recorded_environment
from biotorch_assembly.experiments.recording import Progress, Recording, record
from biotorch_assembly.experiments.run import fitting_plan, loaded
from biotorch_assembly.experiments.stored import StoredRun
from biotorch_assembly.files.shipped import ROOT


@dataclass(frozen=True)
class Replay:
    differences: list[Difference]
    environment: list[tuple[str, Any, Any]]
    """What is not as it was: its name, then and now."""
    files: list[Path]


def replay(
    run: StoredRun,
    tolerance: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Replay:
    stored, then = run.intact_outputs(), run.manifest.conditions
    plan, recording = recompute(run, overrides, progress)
    now = recorded_environment(plan) | plan.config.settings.model_dump()
    # In the order in which the steps make them, so that the first to differ is nearest the cause.
    made_at = {v: at for at, node in enumerate(plan.graph.nodes) for v in node.outputs.values()}
    order = {name: made_at.get(value, -1) for name, value in plan.graph.outputs.items()}
    differences = compare_tensors(stored, recording.outputs, tolerance, [recording.real])
    return Replay(
        sorted(differences, key=lambda each: order.get(each.name, 0)),
        changed_values(then, {key: now[key] for key in then if key in now}),
        plan.files,
    )


def recompute(
    run: StoredRun, overrides: Mapping[str, Any] | None = None, progress: Progress | None = None
) -> tuple[Plan, Recording]:
    manifest, bundle = run.manifest, run.folder / BUNDLE
    source: Any
    if manifest.bundle and bundle.is_dir():
        digests = {name: file.sha256 for name, file in manifest.bundle.items()}
        for name, digest in digests.items():
            if file_digest(bundle / name) != digest:
                raise _changed(bundle / name)
        source = bundle / CONFIG
    else:
        digests, source = manifest.digests, _relocated_config(run)
    plan = fitting_plan(load_config(source, overrides))
    for file in plan.files:
        if file_digest(file) not in digests.values():
            raise _changed(file)
    with loaded(plan) as tensors:
        return plan, record(plan, *tensors, progress=progress)


def _relocated_config(run: StoredRun) -> dict[str, Any]:
    found: dict[Path, Path] = {}
    for name, digest in run.manifest.digests.items():
        old = Path(name)
        new = _find(old, digest, run.folder)
        # A checkpoint may be named by its folder.
        found = dict(zip(old.parents, new.parents, strict=False)) | found | {old: new}

    def relocated(name: str) -> str:
        old = Path(name)
        return str(found.get(old) or next(_places(old, run.folder), old))

    config = with_paths(run.manifest.config, relocated)
    # Release 0.1 also listed the outputs of steps that were removed.
    return config | ({"outputs": list(run.manifest.outputs)} if "outputs" in config else {})


def _find(recorded: Path, digest: str, folder: Path) -> Path:
    """The file with these contents, at its recorded place or at a like place around `folder`."""
    existing = [place for place in _places(recorded, folder) if place.is_file()]
    for place in existing:
        if file_digest(place) == digest:
            return place
    if existing:
        raise _changed(existing[0])
    raise AssemblyError(
        f"{recorded}, which the run read, is gone. Put a copy in or above {folder}. "
        "A run with bundle=true needs no other files."
    )


def _places(recorded: Path, folder: Path) -> Iterator[Path]:
    """Those that exist of the path and of ever shorter tails of it, under likely folders."""
    folder = folder.resolve()
    roots = dict.fromkeys([folder, *folder.parents, Path.cwd(), ROOT])
    tails = (Path(*recorded.parts[start:]) for start in range(len(recorded.parts)))
    return filter(Path.exists, dict.fromkeys(root / tail for tail in tails for root in roots))


def _changed(file: Path) -> AssemblyError:
    return AssemblyError(
        f"{file} has changed since the run: its SHA-256 is not the one in the manifest. "
        "Restore the file to replay the run."
    )
