"""Apply a config to its tensors and leave a run folder."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch

from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.plan import Plan, plan_run
from biotorch_assembly.assembly.run.memory import peak_bytes, require_room
from biotorch_assembly.assembly.run.tensors import load_inputs, load_parameters, usable_device
from biotorch_assembly.experiments.bundle import write_bundle
from biotorch_assembly.experiments.digests import hashing
from biotorch_assembly.experiments.documents import Document
from biotorch_assembly.experiments.folder import BUNDLE, MANIFEST, OUTPUTS, REAL, VIEWS, claimed
from biotorch_assembly.experiments.machine import reset_peak_memory, using_threads
from biotorch_assembly.experiments.manifest import build_manifest, input_files
from biotorch_assembly.experiments.names import read_names
from biotorch_assembly.experiments.recording import Progress, record
from biotorch_assembly.files.tensors import write_tensors
from biotorch_assembly.ops.declare.signature import Tensors


def run(
    config: Config,
    out: Path,
    command: Sequence[str] = (),
    *,
    entropy: bool = False,
    progress: Progress | None = None,
) -> Document:
    """Check, compute and write a run into `out`. Returns its manifest."""
    plan = fitting_plan(config)
    bundle = bool(config.settings.bundle)
    with (
        claimed(out, bundle=bundle) as staging,
        hashing(plan.files) as digests,
        loaded(plan) as (inputs, parameters),
    ):
        names = read_names(input_files(plan))
        recording = record(plan, inputs, parameters, entropy=entropy, progress=progress)
        synthetic = plan.synthetic_inputs or plan.untrained
        with ThreadPoolExecutor(1) as writer:
            outputs = recording.outputs
            written = writer.submit(write_tensors, outputs, staging / OUTPUTS, synthetic=synthetic)
            manifest = build_manifest(plan, recording, digests(), names, command)
            written.result()
        if views := {name: view.values for name, view in recording.views.items()}:
            write_tensors(views, staging / VIEWS, synthetic=synthetic)
        if recording.real:
            write_tensors(recording.real, staging / REAL, synthetic=synthetic)
        if bundle:
            manifest["bundle"] = write_bundle(staging / BUNDLE, plan, inputs, parameters, names)
        (staging / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    return manifest


def fitting_plan(config: Config) -> Plan:
    """The config's plan, if this machine has the device and the memory for it."""
    plan = plan_run(config)
    require_room(max(peak_bytes(plan).values(), default=0), usable_device(config.settings.device))
    return plan


@contextmanager
def loaded(plan: Plan) -> Iterator[tuple[Tensors, Tensors]]:
    """The plan's inputs and parameters, with torch set to compute on them."""
    device = torch.device(plan.config.settings.device)
    reset_peak_memory(device)
    with using_threads(plan.config.settings.threads), torch.no_grad():
        yield load_inputs(plan, plan.dtype, device), load_parameters(plan, device)
