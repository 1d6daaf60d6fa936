"""How much memory a plan needs in inference, from shapes alone."""

import math
from collections.abc import Mapping

import psutil
import torch
from rich.filesize import decimal

from biotorch_assembly.assembly.config.sources import All, Named, Window
from biotorch_assembly.assembly.graph.nodes import Node, StepOp, Value, is_step
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.assembly.run.cgroups import memory_limit
from biotorch_assembly.errors import AssemblyError


def peak_bytes(plan: Plan) -> dict[Node, int]:
    """The bytes of whole tensors alive while each node runs; an unknown size counts as 1.

    Tiles, some tens of megabytes on a CPU, and torch itself come on top.
    """
    item_bytes = {"float": plan.dtype.itemsize, "index": 8, "mask": 1}

    def size(value: Value) -> int:
        return item_bytes[value.kind] * plan.shapes.elements(value)

    inputs = set(plan.inputs.values())
    alive = sum(map(size, inputs)) + plan.parameter_count * plan.dtype.itemsize
    peaks = {}
    for node, frees, _ in plan.instructions:
        alive += sum(map(size, node.outputs.values()))
        peaks[node] = alive + (_temporary_bytes(node, plan, item_bytes) if is_step(node) else 0)
        alive -= sum(size(value) for value in frees if value not in inputs)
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


def _temporary_bytes(node: Node[StepOp], plan: Plan, item_bytes: Mapping[str, int]) -> int:
    """Of its scratch, the outputs that nothing needs, and the masks that are made for it."""
    signature, axes = node.op.signature, plan.shapes.axes(node)
    unneeded = (spec for name, spec in signature.outputs.items() if name not in node.outputs)
    made = (
        m.spec for m in node.op.masks.values() if not isinstance(m.source, All | Named | Window)
    )
    return sum(
        item_bytes[spec.kind] * math.prod(filter(None, axes.lengths(spec.axes)))
        for spec in (*signature.scratch.values(), *unneeded, *made)
    )
