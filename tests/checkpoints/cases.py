"""The parity fixtures, and how a user runs each."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file

from biotorch_assembly import assemble

GOLDENS = Path(__file__).parent / "goldens"
ROTARY = {"spatial_pairs": 2, "uid_pairs": 2}
ATOMS = {"heads": 2, "radius": 3, "num_tokens": 5}
# Nothing but what upstream's file cannot tell is set: no direction, bias or activation.
CONFIGS = {
    "alphafold2_template_attention": {"op": "template_pair_attention"},
    "alphafold3_template_mean": {"pipeline": "alphafold3_template_mean"},
    "boltz_pairformer_noseq": {"pipeline": "boltz2_pair_stack"},
    "esmfold2_atom_decoder": {"pipeline": "esmfold2_atom_decoder", **ATOMS},
    "esmfold2_atom_decoder_1layer": {"pipeline": "esmfold2_atom_decoder", **ATOMS},
    "esmfold2_atom_encoder": {"pipeline": "esmfold2_atom_encoder", **ATOMS},
    "esmfold2_pair_stack": {"pipeline": "esmfold2_pair_stack"},
    "openfold_outer_product_mean": {"op": "outer_product_mean"},
    "openfold_pair_transition": {"op": "transition"},
    "openfold_template_attention": {"op": "template_pair_attention", "heads": 4},
    "openfold_template_embedder": {"pipeline": "openfold_template_embedder", "heads": 4},
    "openfold_triangle_attention_ending": {"op": "triangle_attention"},
    "openfold_triangle_attention_starting": {"op": "triangle_attention"},
    "openfold_triangle_multiplication_incoming": {"op": "triangle_multiplication"},
    "openfold_triangle_multiplication_outgoing": {"op": "triangle_multiplication"},
    "rfdiffusion_msa_row_attention": {"op": "sequence_weighted_msa_attention"},
    "rfdiffusion_template_attention": {"op": "template_pair_attention", "heads": 4},
}


@dataclass
class Case:
    name: str

    def file(self, kind):
        return GOLDENS / self.name / f"{kind}.safetensors"

    @cached_property
    def facts(self):
        return json.loads((GOLDENS / self.name / "case.json").read_text())

    @property
    def weights(self):
        return load_file(self.file("weights"))

    @property
    def inputs(self):
        return load_file(self.file("inputs"))

    @property
    def expected(self):
        return load_file(self.file("expected"))

    @property
    def config(self):
        return {**CONFIGS[self.name], "weights": str(self.file("weights"))}

    def words(self, **changes):
        settings = {**self.config, "inputs": self.file("inputs"), **changes}
        return [f"{key}={value}" for key, value in settings.items() if value is not None]

    def model(self, **changes):
        return assemble(self.config, **changes)

    def results(self, model, without=()):
        """Outputs, and gradients to the inputs, under the fixture's names."""
        dtype = next(model.parameters()).dtype
        given = {name: tensor for name, tensor in self.inputs.items() if name not in without}
        given = {
            n: t.to(dtype).requires_grad_() if t.is_floating_point() else t
            for n, t in given.items()
        }
        outputs = model(given)
        compared = self.facts["comparable"]
        sum((outputs[n] * given[f"cotangent.{n}"].detach()).sum() for n in compared).backward()
        gradients = {f"grad.{n}": t.grad for n, t in given.items() if t.grad is not None}
        return {name: outputs[name].detach() for name in compared} | gradients

    def errors(self, results):
        """For each result: the largest |error| / (1 + |expected|), and the tolerance for it."""
        errors = {}
        for name, got in results.items():
            expected = self.expected[name].double()
            assert got.shape == expected.shape
            relative = (got - expected).abs() / (1 + expected.abs())
            if (where := self.facts["comparable"].get(name, "all")) != "all":
                relative = relative[self.inputs[where]]
            kind = "gradients" if name.startswith("grad.") else "outputs"
            allowed = self.facts["tolerance"][str(got.dtype).removeprefix("torch.")][kind]
            assert allowed["atol"] == allowed["rtol"]
            errors[name] = relative.max().item(), allowed["atol"]
        return errors

    def assert_matches(self, results):
        errors = self.errors(results)
        assert errors.keys() >= self.facts["comparable"].keys()
        assert {name: pair for name, pair in errors.items() if not pair[0] <= pair[1]} == {}

    def assert_runs_from(self, weights, **changes):
        with torch.enable_grad():
            self.assert_matches(self.results(self.model(weights=weights, **changes)))


CASES = [Case(name) for name in CONFIGS]
