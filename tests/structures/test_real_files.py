"""PDB entries and OpenFold's own results, where ../shared holds them."""

import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from biotorch_assembly import sequence_pair_embedding, template_pair_features
from biotorch_assembly.files.structures.chains import protein_chains, read_chain
from biotorch_assembly.files.structures.formats import read_structure
from biotorch_assembly.files.structures.target import read_target
from tests.helpers import ROOT
from tests.ops.agreement import each_dtype

STRUCTURES = ROOT.parent / "shared/structures"
GOLDEN = ROOT.parent / "shared/goldens/openfold_structure_to_pair"
pytestmark = pytest.mark.skipif(not GOLDEN.is_dir(), reason="needs ../shared")

UPSTREAM_NAMES = {
    "w_left": "input_embedder.linear_tf_z_i.weight",
    "b_left": "input_embedder.linear_tf_z_i.bias",
    "w_right": "input_embedder.linear_tf_z_j.weight",
    "b_right": "input_embedder.linear_tf_z_j.bias",
    "w_relative": "input_embedder.linear_relpos.weight",
    "b_relative": "input_embedder.linear_relpos.bias",
    "recycle_norm_bias": "recycling_embedder.layer_norm_z.bias",
    "b_recycle": "recycling_embedder.linear.bias",
}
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


@each_dtype
def test_features_and_query_are_openfolds(dtype):
    case = json.loads((GOLDEN / "case.json").read_text())
    chains = [(STRUCTURES / t.split(":")[0], t.split(":")[1]) for t in case["templates"]]
    t = read_target(GOLDEN / "query.fasta", chains).tensors()
    t["template_all_atom_positions"] = t["template_all_atom_positions"].to(dtype)
    expected = load_file(GOLDEN / "expected.safetensors")
    assert torch.equal(template_pair_features(t, t, t), expected["template_pair_feat"].to(dtype))

    weights = load_file(GOLDEN / "weights.safetensors")
    parameters = {name: weights[key].t().to(dtype) for name, key in UPSTREAM_NAMES.items()}
    masks = {"pair_mask": torch.ones(expected["query"].shape[:3], dtype=torch.bool)}
    tolerance = case["tolerance"][str(dtype).removeprefix("torch.")]["outputs"]
    torch.testing.assert_close(
        sequence_pair_embedding(parameters, masks, t).double(),
        expected["query"],
        atol=tolerance["atol"],
        rtol=tolerance["rtol"],
    )


@pytest.mark.parametrize("name", CHAINS)
def test_every_protein_chain_covers_its_own_sequence(name):
    structure = read_structure(STRUCTURES / name)
    assert sorted(protein_chains(structure)) == list(CHAINS[name])
    for chain in CHAINS[name]:
        Path("q.fasta").write_text(read_chain(structure, chain).sequence)
        (template,) = read_target(Path("q.fasta"), [(STRUCTURES / name, chain)]).templates
        atoms = structure.atoms[structure.atoms.chain_id == chain]
        alpha_carbons = atoms[(atoms.atom_name == "CA") & (atoms.res_name != "CA")]
        numbers = dict.fromkeys(zip(alpha_carbons.res_id, alpha_carbons.ins_code, strict=True))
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
