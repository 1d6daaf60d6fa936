import gzip
import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from tests.helpers import assert_mentions
from tests.structures.building import SEQUENCE, as_mmcif, as_pdb, helix, shifted


@pytest.fixture
def featurize(cli):
    Path("q.fasta").write_text(f">q\n{SEQUENCE}\n")
    Path("one.pdb").write_text(as_pdb(helix(without=[1, 2])))
    two_chains = as_mmcif(helix() + helix(SEQUENCE.replace("H", "N"), chain="B"))
    Path("two.cif.gz").write_bytes(gzip.compress(two_chains.encode()))

    def featurize(*templates, out="target.safetensors"):
        return cli("featurize", "q.fasta", *(f"--template={t}" for t in templates), "--out", out)

    return featurize


def names_in(file):
    with safe_open(file, "pt") as opened:
        return json.loads(opened.metadata()["biotorch_assembly.names"])


def test_the_file_and_the_report(featurize):
    code, printed, _ = featurize("two.cif.gz:B", "one.pdb", "one.pdb:A")
    assert code == 0
    assert_mentions(" ".join(printed.split()), "two:B 20 95.0% 100.0%", "one:A 18 100.0% 90.0%")
    assert {name: (*x.shape, x.dtype) for name, x in load_file("target.safetensors").items()} == {
        "aatype": (1, 20, torch.int64),
        "template_aatype": (1, 3, 20, torch.int64),
        "template_all_atom_positions": (1, 3, 20, 37, 3, torch.float32),
        "template_all_atom_mask": (1, 3, 20, 37, torch.bool),
        "template_mask": (1, 3, torch.bool),
    }
    names = names_in("target.safetensors")
    assert names["templates"] == ["two:B", "one:A", "one:A#2"]
    assert names["residues"][::19] == ["M1", "V20"]


def test_both_ops_run_on_the_file_in_float32(featurize, run):
    featurize("one.pdb")
    inputs = "inputs=target.safetensors"
    features = run("op=template_pair_features", inputs).outputs["template_pair_feat"]
    assert features.dtype == torch.float32
    assert features[0, 0, ..., 87].sum() == 18 * 18
    embedded = run("op=sequence_pair_embedding", inputs, "weights=random", "masks.pair_mask=all")
    assert embedded.outputs["query"].shape[:3] == (1, 20, 20)


def test_odd_paths(featurize, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("one.pdb").rename("é [1], x:B")
    assert featurize("~/é [1], x:B", "é [1], x:B:A", out="~/new folder/t").code == 0
    assert names_in("new folder/t")["templates"] == ["é [1], x:B:A", "é [1], x:B:A#2"]


@pytest.mark.parametrize(
    ("template", "out", "cause"),
    [
        ("one.pdb", "q.fasta", "exists"),
        ("one.pdb", "q.fasta/t.safetensors", "Cannot write"),
        ("two.cif.gz", "t.safetensors", "several protein chains"),
        ("one.pbd:A", "t.safetensors", "one.pbd does not exist"),
    ],
)
def test_a_refusal_changes_no_file(featurize, template, out, cause):
    def folder():
        return {file: file.read_bytes() for file in Path().iterdir()}

    before = folder()
    code, _, error = featurize(template, out=out)
    assert (code, folder()) == (1, before)
    assert cause in error


@pytest.mark.parametrize("library", ["biotite", "gemmi"])
def test_without_a_library(featurize, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    assert_mentions(featurize("one.pdb").error, f"needs {library}.", "pip install '.[structure]'")


def test_chains_without_ids_are_typed_as_the_refusal_shows(featurize):
    atoms = helix(chain="")
    Path("md.pdb").write_text(as_pdb(atoms[:39] + shifted(atoms[39:], 30, section=1)))
    assert_mentions(featurize("md.pdb").error, "FILE:@1.", "FILE:@1+@2.")
    assert featurize("md.pdb:@2", "md.pdb:@1+@2").code == 0
    assert names_in("target.safetensors")["templates"] == ["md:@2", "md:@1+@2"]
