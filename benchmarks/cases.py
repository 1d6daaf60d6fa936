"""The primitives at their published widths, on random tensors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import biotorch_assembly
from benchmarks import plain

RADIUS = 64
ATOMS_PER_TOKEN = 8
KEPT_SHARE = 0.9


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    plain: Callable[..., list[Tensor]]
    sizes: dict[str, int]
    options: dict[str, Any] = field(default_factory=dict)

    def arguments(self, ragged: bool) -> list[dict[str, Tensor]]:
        """The op's dictionaries, with full masks or with a tenth of every mask False."""
        config = {"op": self.op, "inputs": "random", "weights": "random"}
        model = biotorch_assembly.assemble(config | self.sizes | self.options)
        inputs = model.load_inputs()
        activations = {name: x for name, x in inputs.items() if x.is_floating_point()}
        generator = torch.Generator().manual_seed(0)
        masks = {
            name: torch.rand(1, *shape, generator=generator) < (KEPT_SHARE if ragged else 2)
            for name, shape in self._mask_shapes().items()
        }
        arguments = [activations, model.state_dict(), masks]
        if "atoms" in self.sizes:
            atom = torch.arange(self.sizes["atoms"])[None]
            window = atom[..., None] + torch.arange(-RADIUS, RADIUS + 1)
            arguments.append({"atom_to_token": atom // ATOMS_PER_TOKEN, "key_index": window})
        return arguments

    def ours(self, *arguments: dict[str, Tensor]) -> list[Tensor]:
        result = getattr(biotorch_assembly, self.op)(*arguments, **self.options)
        if isinstance(result, Tensor):
            return [result]
        return list(result.values() if isinstance(result, dict) else result)

    def _mask_shapes(self) -> dict[str, tuple[int, ...]]:
        size = self.sizes
        if "atoms" in size:
            return {
                "valid": (size["atoms"],),
                "token_valid": (size["num_tokens"],),
                "window_mask": (size["atoms"], 2 * RADIUS + 1),
            }
        length = size["residues"]
        if "sequences" in size:
            return {"sequence_keep": (size["sequences"], length, size["heads"])}
        return {"template_mask": (size["templates"], length, length), "pair_mask": (length, length)}


def template(mode: str, residues: int, templates: int) -> Case:
    widths = {"channels": 128, "template_channels": 64, "heads": 4, "head_dim": 16, "value_dim": 16}
    return Case(
        f"Template {mode}, N={residues} T={templates}",
        "template_pair_attention",
        plain.template_attention if mode == "attention" else plain.template_mean,
        {"residues": residues, "templates": templates, **widths},
        {"mode": mode},
    )


def msa(sequences: int, residues: int) -> Case:
    widths = {"channels": 256, "bias_channels": 128, "heads": 8, "head_dim": 32}
    return Case(
        f"MSA attention, S={sequences} L={residues}",
        "sequence_weighted_msa_attention",
        plain.msa_attention,
        {"sequences": sequences, "residues": residues, **widths},
    )


def decoder(atoms: int) -> Case:
    widths = {"channels": 128, "condition_channels": 128, "token_channels": 768}
    widths |= {"heads": 4, "head_dim": 32, "hidden_channels": 256}
    return Case(
        f"Atom decoder, A={atoms}",
        "esmfold2_atom_attention_decoder",
        plain.atom_decoder,
        {"atoms": atoms, "num_tokens": atoms // ATOMS_PER_TOKEN, **widths},
        {"radius": RADIUS},
    )
