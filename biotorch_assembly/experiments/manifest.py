"""The record of a run: all that its numbers depend on."""

import hashlib
import math
import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy
import safetensors
import torch
from torch import Tensor

from biotorch_assembly import __version__
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.compute.products import cpu_route

FORMAT_VERSION = 1
STATISTICS_CHUNK = 1 << 18


def build_manifest(
    plan: Plan, outputs: Mapping[str, Tensor], seconds: Mapping[str, float], command: Sequence[str]
) -> dict[str, Any]:
    device = torch.device(plan.config.settings.device)
    used = {"dtype": _dtype_name(plan.dtype), "threads": torch.get_num_threads()}
    return {
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": list(command),
        "config": {key: v for key, v in plan.config.document().items() if key != "out"} | used,
        "synthetic_inputs": plan.synthetic_inputs,
        "untrained_parameters": plan.untrained,
        "notes": plan.notes,
        "files": {str(file): {"sha256": _sha256(file)} for file in plan.files},
        "steps": [
            {
                "name": call.path,
                "op": call.op.name,
                "sizes": {
                    name: size.value
                    for name, axis in call.op.sizes.items()
                    if (size := call.axes.size(axis))
                },
                "masks": {name: str(source) for name, source in call.masks.items()},
                "seconds": seconds[call.path],
            }
            for call in plan.program.calls
        ],
        "outputs": {name: _summary(tensor) for name, tensor in outputs.items()},
        "environment": {
            "biotorch_assembly": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": numpy.__version__,
            "safetensors": safetensors.__version__,
            "platform": platform.platform(),
            "cpu": torch.cpu.get_capabilities().get("cpu_name"),
            "cpu_route": cpu_route(),
            "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        },
    }


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _summary(tensor: Tensor) -> dict[str, Any]:
    # In float64 for accuracy, and so in chunks, to need no second copy of a large output.
    rows = [
        torch.stack([*torch.aminmax(chunk), chunk.sum(), chunk.dot(chunk)])
        for chunk in map(Tensor.double, tensor.flatten().split(STATISTICS_CHUNK))
    ]
    low, high, total, squares = torch.stack(rows).unbind(1)
    mean = total.sum().item() / tensor.numel()
    return {
        "shape": list(tensor.shape),
        "dtype": _dtype_name(tensor.dtype),
        "mean": mean,
        "std": math.sqrt(max(squares.sum().item() / tensor.numel() - mean * mean, 0)),
        "min": low.min().item(),
        "max": high.max().item(),
    }
