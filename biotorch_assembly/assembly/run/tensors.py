"""The tensors that a plan starts from: read from its files, or drawn from its seed."""

from collections.abc import Mapping

import torch
from torch import Tensor

from biotorch_assembly.assembly.draws import random_input, random_parameter
from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.assembly.run.program import Binding, Value
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.tensors import read_tensors

# A random index that points into no axis, such as a chain's number, takes this many values.
RANDOM_LABELS = 2


def usable_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise AssemblyError(
            f"device={name}: torch {torch.__version__} sees {torch.cuda.device_count()} GPUs here. "
            "Say device=cpu, or install a CUDA build of torch on a machine with one."
        )
    return device


def load_parameters(plan: Plan, device: torch.device) -> dict[str, Tensor]:
    tensors = _read(plan.parameters, plan.dtype, device)
    for name, value in plan.parameters.items():
        if not value.header:
            drawn = random_parameter(name, value.shape or (), plan.config.settings.seed)
            tensors[name] = drawn.to(device, plan.dtype)
    return {name: tensors[name] for name in plan.parameters}


def load_inputs(plan: Plan, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    tensors = _read(plan.inputs, dtype, device)
    for name, value in plan.inputs.items():
        if not value.header:
            drawn = random_input(
                name,
                value.kind,
                value.shape or (),
                plan.config.settings.seed,
                _index_bound(value, plan),
            )
            tensors[name] = drawn.to(device, _dtype_for(value, dtype))
    return tensors


def masks_that_give_sizes(plan: Plan, device: torch.device) -> dict[str, Tensor]:
    """Each absent mask that has an axis which no other tensor of its op shows, as all True."""
    masks = {}
    for call in plan.program.calls:
        others = call.signature.held_by("activations", "parameters", "structure").values()
        shown = {term for spec in others for term in spec.axes.split()}
        for name, mask in call.masks.items():
            is_absent = isinstance(mask, Binding) and mask.absent and mask.keeps_all
            axes = call.signature.inputs[name].axes
            if is_absent and not shown.issuperset(axes.split()):
                masks[name] = torch.ones(call.axes.shape(axes), dtype=torch.bool, device=device)
    return masks


def _dtype_for(value: Value, dtype: torch.dtype) -> torch.dtype | None:
    return dtype if value.kind == "float" else None


def _read(
    values: Mapping[str, Value], dtype: torch.dtype, device: torch.device
) -> dict[str, Tensor]:
    stored = {name: (v.header, _dtype_for(v, dtype)) for name, v in values.items() if v.header}
    return dict(zip(stored, read_tensors(stored.values(), device), strict=True))


def _index_bound(index: Value, plan: Plan) -> int:
    for call in plan.program.calls:
        for binding in call.masks.values():
            if isinstance(binding, Binding) and binding.spec.into and index in binding.needs():
                return call.axes.shape(binding.spec.into)[0]
    return RANDOM_LABELS
