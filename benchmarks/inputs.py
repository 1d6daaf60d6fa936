"""Seeded random tensors for a case, and its masks."""

import math

import torch
from torch import Tensor

from benchmarks.cases import ATOMS_PER_TOKEN, RADIUS, Case

# A ragged mask pads this share of each axis that it covers. A batch's items pad up to it.
PADDED = {"N": 0.1, "S": 0.1, "A": 0.1, "T": 0.25}
SCATTERED_KEEP = 0.9
MASKS = ("_mask", "valid", "_keep")
# Upstream derives these from the reference conformer, so no gradient is asked of them.
CONSTANTS = ("rope_cos", "rope_sin")


def dtype_of(case: Case) -> torch.dtype:
    return torch.float64 if case.edge == "float64" else torch.float32


def shape_of(case: Case, axes: str) -> list[int]:
    return [vars(case.sizes).get(axis) or int(axis) for axis in axes.split()]


def payloads(case: Case, device: str) -> dict[str, Tensor]:
    """Activations and indices."""
    torch.manual_seed(0)
    tensors: dict[str, Tensor] = {}
    for name, axes in case.subject.tensors.items():
        shape = shape_of(case, axes)
        if name == "atom_to_token":
            tensor = (torch.arange(shape[1]) // ATOMS_PER_TOKEN).repeat(shape[0], 1)
        elif name == "key_index" and case.edge == "scattered_keys":
            tensor = torch.randint(shape[1], shape)
        elif name == "key_index":
            window = torch.arange(shape[1])[:, None] + torch.arange(-RADIUS, RADIUS + 1)
            tensor = window.repeat(shape[0], 1, 1)
        elif name.endswith(MASKS):
            continue
        else:
            tensor = torch.randn(shape, dtype=dtype_of(case))
        tensor = tensor.to(device)
        if name.startswith("rope"):
            tensor = tensor.cos_()
        if tensor.is_floating_point() and case.edge == "strided":
            tensor = tensor.transpose(1, -1).contiguous().transpose(1, -1)
        learns = case.backward and tensor.is_floating_point() and name not in CONSTANTS
        tensors[name] = tensor.requires_grad_(learns)
    return tensors


def masks(case: Case, kind: str, device: str) -> dict[str, Tensor]:
    """`full`; `ragged`, padded at the ends as a batch is; or `scattered`."""
    torch.manual_seed(1)
    tensors: dict[str, Tensor] = {}
    for name, axes in case.subject.tensors.items():
        if not name.endswith(MASKS):
            continue
        mask = torch.ones(shape_of(case, axes), dtype=torch.bool)
        # MSA attention has no padding: its one mask is dropout.
        if kind == "scattered" or (kind == "ragged" and name == "sequence_keep"):
            mask.bernoulli_(SCATTERED_KEEP)
        elif name == "token_valid":
            mask = tensors["valid"][:, ::ATOMS_PER_TOKEN].contiguous()
        elif kind == "ragged":
            for number, item in enumerate(mask, 1):
                for dim, axis in enumerate(axes.split()[1:]):
                    length = item.shape[dim]
                    real = math.floor(length * (1 - PADDED.get(axis, 0) * number / len(mask))) or 1
                    item.narrow(dim, real, length - real).fill_(False)
        tensors[name] = mask.to(device)
    return tensors
