"""Execute a plan, and note what each step took and gave."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.assembly.run.program import Call
from biotorch_assembly.experiments.finiteness import execute_checked
from biotorch_assembly.experiments.real_positions import RealPositions
from biotorch_assembly.experiments.views import (
    View,
    entropies_of,
    free_extras,
    last_rounds,
    viewed_calls,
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
    recording, calls = Recording(), plan.program.calls
    viewed, positions = viewed_calls(calls), RealPositions(plan, inputs)
    measured = set(last_rounds(calls) if entropy else ())
    with_extras = viewed | measured
    device = torch.device(plan.config.settings.device)
    started = 0.0

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    def through(call: Call, tensors: Tensors) -> Tensors:
        nonlocal started
        started = started or now()
        results = call.apply(tensors, free_extras(call) if call in with_extras else ())
        recording.steps.append(_step(call, tensors, results) | {"seconds": now() - started})
        if call in viewed:
            for name, view in views_of(call, tensors, results):
                # A copy, or the sample would keep the whole tensor alive.
                values = view.values.to("cpu", torch.float32, copy=True)
                recording.views[call.results[name].name] = view._replace(values=values)
        for name, value in entropies_of(call, tensors, results) if call in measured else ():
            recording.entropy[without_rounds(call.results[name].name)] = value
        positions.watch(call, tensors, results)
        if progress:
            progress(len(recording.steps), len(calls))
        started = now()
        return results

    recording.outputs = execute_checked(plan, inputs, parameters, through)
    recording.real = positions.of_outputs(recording.outputs)
    return recording


def planned_step(call: Call) -> dict[str, Any]:
    sizes = {name: call.axes.size(axis) for name, axis in call.op.sizes.items()}
    return {
        "name": call.path,
        "op": call.op.name,
        "sizes": {name: size.value for name, size in sizes.items() if size},
        "masks": {name: str(source) for name, source in call.masks.items()},
    }


def _step(call: Call, tensors: Tensors, results: Tensors) -> dict[str, Any]:
    routes = {"added_to": call.step.fields.add, "written_to": call.step.fields.write}
    return planned_step(call) | {
        "reads": {
            name: {"shape": list(tensors[name].shape), "from": call.floats[name].name}
            for name in call.signature.held_by("activations")
        },
        "gives": {
            name: {"shape": list(results[name].shape)}
            | {route: to[name] for route, to in routes.items() if name in to}
            for name in call.results
            if name in call.wanted
        },
    }
