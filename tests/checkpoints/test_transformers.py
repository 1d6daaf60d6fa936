"""ESMFold2's own modules at their published widths, from the folder that a user would have."""

import pytest
import torch
from safetensors.torch import save_file
from transformers import EsmFold2Config
from transformers.models.esmfold2 import modeling_esmfold2 as upstream

from biotorch_assembly import assemble

ATOMS, TOKENS, RESIDUES = 300, 40, 24
# Upstream computes in float32, so both sides carry rounding error.
TOLERANCE = 1e-4


class Model(torch.nn.Module):
    """The parts that we run, under their names in the full model, with no zero weights."""

    def __init__(self, folder):
        super().__init__()
        config = EsmFold2Config()
        config._attn_implementation = "eager"
        self.structure_head = torch.nn.Module()
        atoms = config.structure_head.diffusion_module.atom_encoder
        self.structure_head.atom_encoder = upstream.EsmFold2AtomEncoder(config, atoms)
        self.structure_head.atom_decoder = upstream.EsmFold2AtomDecoder(config)
        self.folding_trunk = upstream.EsmFold2PairUpdateStack(config, 2)
        self.outer_product_mean = upstream.EsmFold2OuterProductMean(config)
        torch.manual_seed(0)
        for name, parameter in self.named_parameters():
            spread = parameter.shape[1] ** -0.5 if parameter.ndim == 2 else 0.1
            parameter.data.normal_(float(parameter.ndim == 1 and "weight" in name), spread)
        config.save_pretrained(folder)
        save_file(self.state_dict(), folder / "model.safetensors")
        self.folder = folder
        self.eval()

    def atom_arguments(self, inputs):
        encoder = self.structure_head.atom_encoder
        rotary = encoder.rotary_emb(inputs["ref_pos"], inputs["ref_space_uid"], dtype=torch.float32)
        window = encoder.build_attention_mask(inputs["valid"], inputs["atom"])
        return inputs["atom"], inputs["condition"], window, rotary


def atom_inputs():
    return {
        "atom": torch.randn(2, ATOMS, 128),
        "condition": torch.randn(2, ATOMS, 128),
        "ref_pos": torch.randn(2, ATOMS, 3),
        "ref_space_uid": (torch.arange(ATOMS) // 8).expand(2, -1),
        "atom_to_token": torch.randint(TOKENS, (2, ATOMS)).sort().values,
        "valid": torch.arange(ATOMS) < torch.tensor([[ATOMS], [ATOMS - 90]]),
    }


def decoder(model):
    inputs = atom_inputs() | {"token": torch.randn(2, TOKENS, 768)}

    def theirs(x):
        module = model.structure_head.atom_decoder
        return {"position_update": module(x["token"], *model.atom_arguments(x), x["atom_to_token"])}

    return {"pipeline": "esmfold2_atom_decoder"}, inputs, theirs, {"position_update": "valid"}


def encoder(model):
    def theirs(x):
        module, arguments = model.structure_head.atom_encoder, model.atom_arguments(x)
        results = module(*arguments, x["valid"], x["atom_to_token"], TOKENS)
        return dict(zip(("token", "hidden"), results, strict=True))

    config = {"pipeline": "esmfold2_atom_encoder", "num_tokens": TOKENS}
    return config, atom_inputs(), theirs, {"hidden": "valid"}


def pair_stack(model):
    real = torch.arange(RESIDUES) < torch.tensor([[RESIDUES], [RESIDUES - 5]])
    inputs = {
        "pair": torch.randn(2, RESIDUES, RESIDUES, 256),
        "pair_mask": real[:, :, None] & real[:, None],
    }

    def theirs(x):
        return {"pair": model.folding_trunk(x["pair"], x["pair_mask"].float())}

    return {"pipeline": "esmfold2_pair_stack"}, inputs, theirs, {"pair": "pair_mask"}


def outer_product_mean(model):
    inputs = {"msa": torch.randn(2, 5, RESIDUES, 128), "msa_mask": torch.rand(2, 5, RESIDUES) < 0.6}

    def theirs(x):
        return {"update": model.outer_product_mean(x["msa"].transpose(1, 2), x["msa_mask"].mT)}

    return {"op": "outer_product_mean"}, inputs, theirs, {}


def errors(model, part):
    """By output and gradient: the largest error, as a share of the tensor's largest value."""
    torch.manual_seed(1)
    config, inputs, theirs, where = part(model)
    floats = {name: t.requires_grad_() for name, t in inputs.items() if t.is_floating_point()}

    def results(outputs):
        torch.manual_seed(2)
        kept = {n: t[inputs[where[n]]] if n in where else t for n, t in sorted(outputs.items())}
        total = sum((tensor * torch.randn(tensor.shape)).sum() for tensor in kept.values())
        gradients = torch.autograd.grad(total, list(floats.values()))
        return kept | {f"grad.{name}": g for name, g in zip(floats, gradients, strict=True)}

    got, expected = results(assemble(config, weights=model.folder)(inputs)), results(theirs(inputs))
    return {n: ((got[n] - t).abs().max() / t.abs().max()).item() for n, t in expected.items()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("ESMFold2"))


PARTS = [decoder, encoder, pair_stack, outer_product_mean]


@pytest.mark.parametrize("part", PARTS)
def test_values_and_gradients(model, part):
    assert {n: error for n, error in errors(model, part).items() if not error < TOLERANCE} == {}
