"""How much memory a plan needs in inference, from shapes alone."""

import math

import psutil
import torch
from rich.filesize import decimal

from biotorch_assembly.assembly.config.sources import All, Named, Window
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.assembly.run.cgroups import memory_limit
from biotorch_assembly.assembly.run.program import Binding, Call, Instruction, Value
from biotorch_assembly.errors import AssemblyError


def peak_bytes(plan: Plan) -> dict[Instruction, int]:
    """The bytes of whole tensors alive during each instruction; an unknown size counts as 1.

    Tiles, some tens of megabytes on a CPU, and torch itself come on top.
    """
    item_bytes = {"float": plan.dtype.itemsize, "index": 8, "mask": 1}

    def size(value: Value) -> int:
        return item_bytes[value.kind] * value.elements

    alive = sum(map(size, [*plan.inputs.values(), *plan.parameters.values()]))
    peaks = {}
    for instruction, last_uses in plan.program.schedule:
        alive += sum(map(size, instruction.gives()))
        peaks[instruction] = alive
        if isinstance(instruction, Call):
            unwanted = instruction.signature.outputs.keys() - instruction.wanted
            peaks[instruction] += sum(size(instruction.results[name]) for name in unwanted)
            peaks[instruction] += _temporary_bytes(instruction, plan.dtype.itemsize)
        alive -= sum(size(value) for value in last_uses if value.made_at >= 0)
    return peaks


def require_room(needed: int, device: torch.device) -> None:
    """Refuse a job that could not fit even if it had the device to itself."""
    owner = str(device)
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
    else:
        total = psutil.virtual_memory().total
        if (limit := memory_limit()) is not None and limit < total:
            total, owner = limit, "its container or Slurm job (its cgroup)"
    if needed > total:
        raise AssemblyError(
            f"This job needs about {decimal(needed)} of memory, and {owner} has "
            f"{decimal(total)}. Use smaller sizes or fewer outputs."
        )


def _temporary_bytes(call: Call, float_bytes: int) -> int:
    def elements(pattern: str) -> int:
        return math.prod(filter(None, call.axes.lengths(pattern)))

    built = [
        binding.spec.axes
        for binding in call.masks.values()
        if isinstance(binding, Binding) and not isinstance(binding.source, All | Named | Window)
    ]
    scratch = sum(elements(spec.axes) for spec in call.signature.scratch.values())
    return scratch * float_bytes + sum(map(elements, built))
