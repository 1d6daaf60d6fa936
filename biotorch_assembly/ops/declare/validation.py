"""Check the tensors of a call against an op's signature."""

from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.ops.declare.axes import Axes, sizes_of
from biotorch_assembly.ops.declare.signature import Kind, Signature, Tensors

DTYPES: dict[Kind, tuple[torch.dtype, ...]] = {
    "float": (torch.float32, torch.float64),
    "mask": (torch.bool,),
    "index": (
        *(torch.int64, torch.int32, torch.int16, torch.int8),
        *(torch.uint64, torch.uint32, torch.uint16, torch.uint8),
    ),
}
# Not every dictionary of tensors is a Mapping: nn.ParameterDict is not.
DICTIONARIES = (dict, Mapping, torch.nn.ParameterDict)
KIND_WORDS: dict[Kind, str] = {"float": "float32 or float64", "mask": "bool", "index": "integer"}

# Name, axes, kind, shape, dtype and device: all that validity depends on, and all hashable.
Description = tuple[str, str, Kind, torch.Size, torch.dtype, torch.device]


def check_tensors(
    signature: Signature, even: Mapping[str, str], arguments: Mapping[str, Tensors]
) -> None:
    """Refuse a missing tensor, a wrong dtype or device, or axes that disagree."""
    described = []
    for name, spec in signature.inputs.items():
        held = arguments[spec.argument]
        if spec.optional and isinstance(held, DICTIONARIES) and name not in held:
            continue
        tensor = _tensor(held, spec.argument, name, spec.axes)
        described.append((name, spec.axes, spec.kind, tensor.shape, tensor.dtype, tensor.device))
    if described:
        _check(tuple(described), tuple(even.items()))


def _tensor(held: object, argument: str, name: str, axes: str) -> Tensor:
    if not isinstance(held, DICTIONARIES):
        raise AssemblyError(f"{argument} must be a dict of tensors, not {type(held).__name__}.")
    if name not in held:
        found = listing(map(str, held)) or "nothing"
        raise AssemblyError(f"{argument} has no {name!r} [{axes}]. It holds {found}.")
    tensor = held[name]
    if not isinstance(tensor, Tensor):
        raise AssemblyError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}.")
    return tensor


@lru_cache(maxsize=1024)
def _check(described: tuple[Description, ...], even: tuple[tuple[str, str], ...]) -> None:
    first, _, _, _, _, first_device = described[0]
    floats = [(name, dtype) for name, _, kind, _, dtype, _ in described if kind == "float"]
    axes = Axes(dict(even))
    # Twice, since a later tensor may give the factors of an earlier one's product of axes.
    for name, pattern, kind, shape, dtype, device in described * 2:
        if dtype not in DTYPES[kind]:
            raise AssemblyError(f"{name} must be {KIND_WORDS[kind]}, but is {dtype}.")
        if kind == "float" and dtype != floats[0][1]:
            raise AssemblyError(
                f"{name} is {dtype}, but {floats[0][0]} is {floats[0][1]}: "
                "the floats of a call share one dtype."
            )
        if device != first_device:
            raise AssemblyError(f"{name} is on {device}, but {first} is on {first_device}.")
        axes.match(name, pattern, sizes_of(shape, name))
