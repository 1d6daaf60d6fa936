"""Stand-ins, made from the fixtures, for the checkpoints and inputs that the docs name."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

from tests.checkpoints.cases import Case

MSA, DECODER = Case("rfdiffusion_msa_row_attention"), Case("esmfold2_atom_decoder")


def renamed(case, old, new):
    return {name.replace(old, new): tensor for name, tensor in case.weights.items()}


def openfold(file):
    attention = "template_pointwise_att.mha.linear_"
    shapes = {"q.weight": (64, 128), "k.weight": (64, 64), "v.weight": (64, 64)}
    shapes |= {"o.weight": (128, 64), "o.bias": (128,)}
    weights = {attention + name: torch.randn(shape) for name, shape in shapes.items()}
    incoming = Case("openfold_triangle_multiplication_incoming")
    torch.save(weights | renamed(incoming, "0.pair_stack", "1.core"), file)


def esmfold2(folder):
    Path(folder).mkdir()
    shutil.copy(DECODER.file("weights"), Path(folder, "model.safetensors"))
    Path(folder, "config.json").write_text(json.dumps(DECODER.facts["constructor"]["config"]))


WRITERS = {
    "finetuning_ptm_2.pt": openfold,
    "Base_ckpt.pt": lambda file: torch.save({"model_state_dict": renamed(MSA, ".0.", ".7.")}, file),
    "ESMFold2/": esmfold2,
    "templates.safetensors": lambda file: save_file(
        {"query": torch.randn(1, 5, 5, 128), "template": torch.randn(1, 3, 5, 5, 64)}, file
    ),
    "msa.safetensors": lambda file: shutil.copy(MSA.file("inputs"), file),
    "atoms.safetensors": lambda file: shutil.copy(DECODER.file("inputs"), file),
}


def write_published_files(words):
    for name in WRITERS.keys() & {word.rpartition("=")[2] for word in words}:
        if not Path(name).exists():
            WRITERS[name](name)
