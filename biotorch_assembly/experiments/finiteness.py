"""Refuse NaN and Inf, and say where they come from."""

from bisect import bisect_left
from collections.abc import Mapping

import torch
from torch import Tensor

from biotorch_assembly.assembly.graph.nodes import Node, is_step
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.assembly.run.execution import Run, Wrapper
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.tensors import Header
from biotorch_assembly.ops.declare.signature import Tensors


def execute_checked(
    plan: Plan, inputs: Tensors, parameters: Tensors, wrapper: Wrapper | None = None
) -> dict[str, Tensor]:
    """The plan's outputs, if they, its parameters and all that its masks let in are finite."""
    for name in _not_finite(parameters):
        raise AssemblyError(
            f"The parameter {_label(name, plan.parameters[name])} is {_first(parameters[name])}. "
            "Parameters must be finite: use a checkpoint from before it diverged."
        )
    suspects = [name for name in _not_finite(inputs) if plan.inputs[name].kind == "float"]
    # A ReLU or a softmax can swallow Inf, but only a mask stops NaN.
    as_nan = {
        name: inputs[name].nan_to_num(torch.nan, torch.nan, torch.nan)
        for name in suspects
        if inputs[name].isinf().any()
    }
    seed = plan.config.settings.seed
    outputs = plan.execute({**inputs, **as_nan}, parameters, seed, wrapper)
    if _not_finite(outputs):
        del outputs, as_nan
        raise AssemblyError(_diagnosis(plan, inputs, parameters, suspects))
    return outputs


def _diagnosis(plan: Plan, inputs: Tensors, parameters: Tensors, suspects: list[str]) -> str:
    """Only the ops know all that their masks exclude, so the culprit is found by bisection."""
    rows = {name: (~inputs[name].isfinite()).any(-1).nonzero() for name in suspects}

    def failure(count: int) -> str:
        """With NaN left in only the first `count` of the rows that are not finite."""
        healed = {}
        for name, places in rows.items():
            healed[name] = inputs[name].nan_to_num(0, 0, 0)
            healed[name][places[: max(count, 0)].unbind(1)] = torch.nan
            count -= len(places)
        return _first_failure(plan, {**inputs, **healed}, parameters)

    total = sum(map(len, rows.values()))
    count = bisect_left(range(total), True, key=lambda count: bool(failure(count)))
    found = f"{failure(count)}, so nothing was written."
    for name, places in rows.items():
        if 0 < count <= len(places):
            row = places[count - 1].tolist()
            in_file = row[1:] if plan.adds_batch_axis else row
            label = _label(name, plan.inputs[name].header)
            return (
                f"The input {label} is {_first(inputs[name][*row], in_file)}, "
                f"where no mask excludes it. Mend the value, or mask that position.\n{found}"
            )
        count -= len(places)
    advice = " or say dtype=float64" if plan.dtype == torch.float32 else ""
    return f"{found} What it reads is finite: look for huge values{advice}."


class _NotFiniteError(Exception):
    pass


def _first_failure(plan: Plan, inputs: Tensors, parameters: Tensors) -> str:
    def checked(run: Run, node: Node, tensors: Tensors) -> Tensors:
        results = run.apply(node, tensors)
        for name in _not_finite({name: results[name] for name in node.outputs if is_step(node)}):
            raise _NotFiniteError(f"{node.label} is the first to fail: its {name}", results[name])
        return results

    try:
        outputs = plan.execute(inputs, parameters, plan.config.settings.seed, checked)
    except _NotFiniteError as error:
        return f"{error.args[0]} is {_first(error.args[1])}"
    for name in _not_finite(outputs):
        return f"The output {plan.graph.outputs[name].name} is {_first(outputs[name])}"
    return ""


def _not_finite(tensors: Mapping[str, Tensor]) -> list[str]:
    # A sum is the cheapest pass that NaN and Inf survive, but it may also overflow.
    return [
        name
        for name, tensor in tensors.items()
        if tensor.is_floating_point() and not (tensor.sum().isfinite() or tensor.isfinite().all())
    ]


def _first(tensor: Tensor, within: list[int] | None = None) -> str:
    first = tensor.isfinite().flatten().byte().argmin()
    index = [int(i) for i in torch.unravel_index(first, tensor.shape)]
    return f"{tensor[*index].item()} at {(within or []) + index}"


def _label(name: str, header: Header | None) -> str:
    return f"{name} in {header.file}" if header else name
