"""Apply a config to its tensors and leave a run folder."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.config import Config
from biotorch_assembly.assembly.memory import peak_bytes, require_room
from biotorch_assembly.assembly.plan import Plan, plan_run
from biotorch_assembly.assembly.program import Call
from biotorch_assembly.assembly.tensors import load_inputs, load_parameters, usable_device
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.folder import MANIFEST, OUTPUTS, claimed
from biotorch_assembly.experiments.manifest import build_manifest
from biotorch_assembly.files.tensors import write_tensors


def run(config: Config, out: Path, command: Sequence[str] = ()) -> dict[str, Any]:
    """Check, compute and write a run into `out`. Returns its manifest."""
    plan = plan_run(config)
    device = usable_device(config.settings.device)
    require_room(max(peak_bytes(plan).values(), default=0), device)
    with claimed(out) as staging, _threads(config.settings.threads), torch.no_grad():
        outputs, seconds = _compute(plan, device)
        for name, tensor in outputs.items():
            _require_finite(name, tensor)
        manifest = build_manifest(plan, outputs, seconds, command)
        synthetic = plan.synthetic_inputs or plan.untrained
        write_tensors(outputs, staging / OUTPUTS, synthetic=synthetic)
        (staging / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    return manifest


def _compute(plan: Plan, device: torch.device) -> tuple[dict[str, Tensor], dict[str, float]]:
    inputs, parameters = load_inputs(plan, plan.dtype, device), load_parameters(plan, device)
    seconds, started = {}, time.perf_counter()

    def clock(call: Call) -> None:
        nonlocal started
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        now = time.perf_counter()
        seconds[call.path], started = now - started, now

    return plan.execute(inputs, parameters, plan.config.settings.seed, after_call=clock), seconds


def _require_finite(name: str, tensor: Tensor) -> None:
    if tensor.is_floating_point() and not torch.stack(torch.aminmax(tensor)).isfinite().all():
        first = int(tensor.isfinite().flatten().byte().argmin())
        index = [int(i) for i in torch.unravel_index(torch.tensor(first), tensor.shape)]
        raise AssemblyError(
            f"The output {name} is {tensor.flatten()[first].item()} at {index}, so nothing was "
            "written. Look for NaN, Inf or huge values in the parameters, and in the inputs where "
            "no mask excludes them."
        )


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
