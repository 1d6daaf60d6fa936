"""Make the example tensor files from seed 0: `make generated`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly import assemble, atom_rotary
from biotorch_assembly.files.tensors import write_tensors

ROOT = Path(__file__).parent.parent
PADDING = 2
Tensors = dict[str, Tensor]


def draw(name: str, **overrides: Any) -> tuple[Tensors, Tensors]:
    """Random inputs and parameters at the sizes of the shipped config's `example`."""
    model = assemble(name, inputs="random", weights="random", **overrides)
    return model.load_inputs(), {name: x.detach() for name, x in model.named_parameters()}


def padded(length: int, padding: int = PADDING) -> Tensor:
    """A [1, length] mask whose last entries are padding."""
    return torch.arange(length)[None] < length - padding


def templates() -> tuple[Tensors, Tensors, Tensor]:
    """Both modes' parameters, and templates that each miss a different run of residues."""
    inputs, parameters = draw("template_pair_attention")
    parameters |= draw("template_pair_attention", mode="mean")[1]
    _, count, length, _, _ = inputs["template"].shape
    real = padded(length)
    covered = (torch.arange(length) // 3 != torch.arange(count)[:, None]) & real
    inputs["template_mask"] = (covered[:, :, None] & covered[:, None])[None]
    return inputs, parameters, real


def atoms() -> tuple[Tensors, Tensors]:
    inputs, parameters = draw("esmfold2_atom_attention_decoder")
    _, count, slots = inputs["key_index"].shape
    position = torch.arange(count)
    inputs["valid"] = padded(count)
    inputs["token_valid"] = padded(inputs["token"].shape[1], padding=0)
    inputs["atom_to_token"] = (position * inputs["token"].shape[1] // count)[None]
    inputs["key_index"] = (position[:, None] + torch.arange(slots) - slots // 2)[None]
    inputs["window_mask"] = (inputs["key_index"] >= 0) & (inputs["key_index"] < count)
    inputs["rope_cos"], inputs["rope_sin"] = atom_rotary(
        draw("atom_rotary")[0], inputs, {"ref_space_uid": inputs["atom_to_token"]}
    )
    return inputs, parameters


def example_files() -> dict[str, Tensors]:
    inputs, parameters, real = templates()
    target = {**inputs, "residue_mask": real}
    target["pair"] = target.pop("query")
    files = {
        "examples/target": target,
        "examples/templates": parameters,
        "examples/trunk": draw("pair_trunk", repeat=4)[1],
    }
    inputs["pair_mask"] = real[:, :, None] & real[:, None]
    by_op = {
        "template_pair_attention": (inputs, parameters),
        "sequence_weighted_msa_attention": draw("sequence_weighted_msa_attention"),
        "esmfold2_atom_attention_decoder": atoms(),
    }
    for op, (inputs, parameters) in by_op.items():
        files[f"weights/examples/{op}.inputs"] = inputs
        files[f"weights/examples/{op}.weights"] = parameters
    return {f"{name}.safetensors": tensors for name, tensors in files.items()}


if __name__ == "__main__":
    for name, tensors in example_files().items():
        write_tensors(tensors, ROOT / name, synthetic=True)
