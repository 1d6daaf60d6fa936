"""The tensors that a run starts from: read from its files, or drawn from its seed."""

import torch
from torch import Tensor

from biotorch_assembly.assembly.draws import random_input, random_parameter
from biotorch_assembly.assembly.graph.nodes import Value, distinct_masks, steps_of
from biotorch_assembly.assembly.plan import Sized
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


def load_parameters(sized: Sized, device: torch.device) -> dict[str, Tensor]:
    stored = {name: (header, sized.dtype) for name, header in sized.parameters.items() if header}
    read = dict(zip(stored, read_tensors(stored.values(), device), strict=True))
    seed = sized.config.settings.seed
    return {
        name: read[name]
        if name in read
        else random_parameter(name, shape, seed).to(device, sized.dtype)
        for name, shape in sized.parameter_shapes.items()
    }


def load_inputs(sized: Sized, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    values = {name: value for name, value in sized.inputs.items() if value in sized.wired.read}
    dtypes = {name: dtype if value.kind == "float" else None for name, value in values.items()}
    stored = {name: (value.header, dtypes[name]) for name, value in values.items() if value.header}
    tensors = dict(zip(stored, read_tensors(stored.values(), device), strict=True))
    for name, value in values.items():
        if not value.header:
            shape, seed = sized.shapes.shape(value) or (), sized.config.settings.seed
            drawn = random_input(name, value.kind, shape, seed, _index_bound(value, sized))
            tensors[name] = drawn.to(device, dtypes[name])
    return tensors


def masks_that_give_sizes(sized: Sized, device: torch.device) -> dict[str, Tensor]:
    """Each absent mask that has an axis which no other tensor of its op shows, as all True."""
    masks = {}
    for mask, (node, name) in distinct_masks(steps_of(sized.wired.graph.nodes)).items():
        others = node.op.signature.held_by("activations", "parameters", "structure").values()
        shown = {term for spec in others for term in spec.axes.split()}
        if mask.absent and mask.keeps_all and not shown.issuperset(mask.spec.axes.split()):
            shape = sized.shapes.axes(node).shape(mask.spec.axes)
            masks[name] = torch.ones(shape, dtype=torch.bool, device=device)
    return masks


def _index_bound(index: Value, sized: Sized) -> int:
    steps = steps_of(sized.wired.graph.nodes) if index.kind == "index" else []
    for mask, (node, _) in distinct_masks(steps).items():
        if mask.spec.into and index in mask.needs:
            return sized.shapes.axes(node).shape(mask.spec.into)[0]
    return RANDOM_LABELS
