"""Execute a plan, and note what each step took and gave."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.graph.nodes import Node, StepOp, is_step, join
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.assembly.run.execution import Run
from biotorch_assembly.experiments.finiteness import execute_checked
from biotorch_assembly.experiments.real_positions import RealPositions
from biotorch_assembly.experiments.views import (
    View,
    entropies_of,
    free_extras,
    last_rounds,
    viewed_steps,
    views_of,
)
from biotorch_assembly.files.checkpoints.names import without_rounds
from biotorch_assembly.ops.declare.signature import Tensors

Progress = Callable[[int, int], None]
"""Told how many of how many things are done."""


@dataclass
class Recording:
    outputs: dict[str, Tensor] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    views: dict[str, View] = field(default_factory=dict)
    entropy: dict[str, float] = field(default_factory=dict)
    real: dict[str, Tensor] = field(default_factory=dict)
    """For each output that has padding, a mask of its other entries that broadcasts to it."""


def record(
    plan: Plan,
    inputs: Tensors,
    parameters: Tensors,
    *,
    entropy: bool = False,
    progress: Progress | None = None,
) -> Recording:
    """`entropy` takes a pass over whole attention tensors, so only a sweep asks for it."""
    recording, positions = Recording(), RealPositions(plan)
    viewed = viewed_steps(plan.graph.nodes)
    measured = set(last_rounds(plan.graph.nodes) if entropy else ())
    device = torch.device(plan.config.settings.device)
    views: dict[tuple[str, str], tuple[str, View]] = {}
    started = 0.0

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    def watched(run: Run, node: Node, tensors: Tensors) -> Tensors:
        """A step's time includes that of the adds and masks since the last one."""
        nonlocal started
        started = started or now()
        if not is_step(node):
            results = run.apply(node, tensors)
            positions.watch(node, tensors, results)
            return results
        is_shown = node in viewed or node in measured
        results = run.apply(node, tensors, free_extras(node, plan.shapes) if is_shown else ())
        recording.steps.append(_step(node, plan, tensors, results) | {"seconds": now() - started})
        for name, view in views_of(run, node, tensors, results) if node in viewed else ():
            # A copy, or the sample would keep the whole tensor alive.
            values = view.values.to("cpu", torch.float32, copy=True)
            views[node.op.step.key, name] = join(node.path, name), view._replace(values=values)
        for name, value in entropies_of(run, node, tensors, results) if node in measured else ():
            recording.entropy[without_rounds(join(node.path, name))] = value
        positions.watch(node, tensors, results)
        if progress:
            progress(len(recording.steps), len(plan.steps))
        started = now()
        return results

    recording.outputs = execute_checked(plan, inputs, parameters, watched)
    recording.views, recording.real = dict(views.values()), positions.of_outputs()
    return recording


def planned_step(node: Node[StepOp], plan: Plan) -> dict[str, Any]:
    axes, op = plan.shapes.axes(node), node.op.declaration
    return {
        "name": node.path,
        "op": op.name,
        "sizes": {name: size.value for name, axis in op.sizes.items() if (size := axes.size(axis))},
        "masks": {name: mask.text for name, mask in node.op.masks.items()},
    }


def _step(node: Node[StepOp], plan: Plan, tensors: Tensors, results: Tensors) -> dict[str, Any]:
    routes = {"added_to": node.op.step.fields.add, "written_to": node.op.step.fields.write}
    return planned_step(node, plan) | {
        "reads": {
            name: {"shape": list(tensors[name].shape), "from": node.inputs[name].name}
            for name in node.op.signature.held_by("activations")
        },
        "gives": {
            name: {"shape": list(results[name].shape)}
            | {route: to[name] for route, to in routes.items() if name in to}
            for name in node.outputs
        },
    }
