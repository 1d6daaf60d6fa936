"""The record of a run: all that its numbers depend on."""

import inspect
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.experiments.digests import file_digest, tensor_digest
from biotorch_assembly.experiments.documents import Document
from biotorch_assembly.experiments.machine import environment, peak_memory
from biotorch_assembly.experiments.names import Names
from biotorch_assembly.experiments.real_positions import real_chunks
from biotorch_assembly.experiments.recording import Recording
from biotorch_assembly.files.formats import dtype_name

FORMAT_VERSION = 1
STATISTICS = ("mean", "std", "min", "max")


def build_manifest(
    plan: Plan, recording: Recording, files: Mapping[str, str], names: Names, command: Sequence[str]
) -> Document:
    device = torch.device(plan.config.settings.device)
    return {
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": list(command),
        "config": recorded_config(plan),
        "synthetic_inputs": plan.synthetic_inputs,
        "untrained_parameters": plan.untrained,
        "notes": plan.notes,
        "files": {name: {"sha256": digest} for name, digest in files.items()},
        "steps": recording.steps,
        "outputs": {
            name: _summary(tensor, recording.real.get(name))
            for name, tensor in recording.outputs.items()
        },
        "entropy": recording.entropy,
        "peak_memory_bytes": peak_memory(device),
        "environment": recorded_environment(plan),
        "views": {
            name: {"title": view.title, "axes": [axis._asdict() for axis in view.axes]}
            for name, view in recording.views.items()
        },
        "names": names,
    }


def recorded_config(plan: Plan) -> Document:
    """With what the run chose for itself, and without what has no say in its numbers."""
    document = {k: v for k, v in plan.config.document().items() if k not in ("out", "bundle")}
    if "outputs" in document:
        document["outputs"] = list(plan.graph.outputs)
    threads = plan.config.settings.threads or torch.get_num_threads()
    return document | {"dtype": dtype_name(plan.dtype), "threads": threads}


def recorded_environment(plan: Plan) -> Document:
    return environment(torch.device(plan.config.settings.device)) | own_code(plan)


def own_code(plan: Plan) -> dict[str, str]:
    """The SHA-256 of the file of each op that is not ours, since no version number tracks it."""
    used = (node.op.declaration for node in plan.steps)
    ops = {op.name: op for op in used if not op.is_built_in}
    files = {n: Path(inspect.unwrap(op.function).__code__.co_filename) for n, op in ops.items()}
    return {f"op.{name}": file_digest(file) for name, file in files.items() if file.is_file()}


def input_files(plan: Plan) -> list[Path]:
    return [Path(name) for name in plan.config.inputs or () if Path(name).is_absolute()]


def _summary(tensor: Tensor, real: Tensor | None) -> dict[str, Any]:
    # In float64 for accuracy, and so in chunks, to need no second copy of a large output.
    rows = [
        [len(chunk), *map(float, (*torch.aminmax(chunk), chunk.sum(), chunk.dot(chunk)))]
        for chunk in map(Tensor.double, real_chunks(tensor, real))
        if len(chunk)
    ]
    counts, low, high, total, squares = zip(*rows or [[0] * 5], strict=True)
    count = sum(counts)
    mean = sum(total) / max(count, 1)
    return {
        "shape": list(tensor.shape),
        "dtype": dtype_name(tensor.dtype),
        "sha256": tensor_digest(tensor),
        "real_elements": count,
        "mean": mean,
        "std": math.sqrt(max(sum(squares) / max(count, 1) - mean * mean, 0)),
        "min": min(low),
        "max": max(high),
    }
