"""PDB entries and OpenFold's own results, where ../shared holds them."""

import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from biotorch_assembly.files.structures.chains import read_chain
from biotorch_assembly.files.structures.formats import read_structure
from biotorch_assembly.files.structures.selection import protein_chains
from biotorch_assembly.files.structures.target import read_target
from tests.helpers import ROOT

STRUCTURES = ROOT.parent / "shared/structures"
GOLDEN = ROOT.parent / "shared/goldens/openfold_structure_to_pair"
pytestmark = pytest.mark.skipif(not GOLDEN.is_dir(), reason="needs ../shared")

CHAINS = {
    "1psm.cif.gz": "A",
    "1qys.pdb": "A",
    "2q2k.cif": "AB",
    "3u8v.cif": "AB",
    "3zee.cif": "A",
    "4i6p.cif": "AB",
    "5TPN.pdb.gz": "AHL",
    "peptide_complex_ideal_helix.pdb": "AB",
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_two_commands_give_openfolds_pair(dtype, cli, run):
    case = json.loads((GOLDEN / "case.json").read_text())
    templates = [f"--template={STRUCTURES / name}" for name in case["templates"]]
    assert cli("featurize", str(GOLDEN / "query.fasta"), *templates, "--out=target").code == 0
    words = ["pipeline=openfold_structure_to_pair", "inputs=target", "heads=4", f"dtype={dtype}"]
    words.append(f"weights={GOLDEN / 'weights.safetensors'}")
    expected = load_file(GOLDEN / "expected.safetensors")
    features = run(*words, "outputs=template_pair_feat").outputs["template_pair_feat"]
    assert torch.equal(features, expected.pop("template_pair_feat").to(features.dtype))
    outputs, tolerance = run(*words).outputs, case["tolerance"][dtype]["outputs"]
    assert outputs.pop("weights").shape == (1, 66, 66, 4, 2)
    torch.testing.assert_close(
        outputs, expected, atol=tolerance["atol"], rtol=tolerance["rtol"], check_dtype=False
    )


@pytest.mark.parametrize("name", CHAINS)
def test_every_protein_chain_covers_its_own_sequence(name):
    structure = read_structure(STRUCTURES / name)
    assert sorted(choice.name for choice in protein_chains(structure)) == list(CHAINS[name])
    for chain in CHAINS[name]:
        Path("q.fasta").write_text(read_chain(structure, chain).sequence)
        (template,) = read_target(Path("q.fasta"), [(STRUCTURES / name, chain)]).templates
        alpha_carbons = [a for a in structure.atoms_of(chain) if a.name == "CA" != a.residue_name]
        numbers = dict.fromkeys((int(atom.number), atom.insertion) for atom in alpha_carbons)
        assert [(r.number, r.insertion) for r in template.partners.values() if r.atoms] == [
            *numbers
        ]
        assert template.identity == 1


def test_the_manuals_example_prints_what_it_shows(cli):
    page = (ROOT / "docs/structures.md").read_text(encoding="utf-8")
    command, shown = re.search(r"\$ biotorch-assembly (featurize .*)\n([^`]*)", page).groups()
    for file in [GOLDEN / "query.fasta", *STRUCTURES.iterdir()]:
        Path(file.name).symlink_to(file)
    assert cli(*shlex.split(command)).printed == shown
