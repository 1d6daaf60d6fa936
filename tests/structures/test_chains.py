"""Where one chain ends and the next begins, and what is a ligand."""

import pytest

from tests.helpers import assert_mentions, refusal
from tests.structures.building import (
    SEQUENCE,
    Atom,
    as_mmcif,
    as_pdb,
    assert_holds,
    changed,
    each_format,
    helix,
    listed_or_not,
    notes_of,
    replaced,
    shifted,
    target_of,
    types_of,
)

any_id = pytest.mark.parametrize("chain", ["", "A"], ids=["blank", "named"])


def halves(chain="A", **fields):
    """Residues 1 to 10, and 11 to 20 moved away."""
    first = helix(chain=chain, without=range(11, 21))
    return first, shifted(helix(chain=chain, without=range(1, 11)), 30, **fields)


def with_terminal_oxygen(atoms, name="OXT"):
    return [*atoms, *shifted(atoms[-1:], 1, name=name)]


@each_format
@listed_or_not
@any_id
def test_ter_between_chains_asks_which(write, sequence, chain):
    first, second = halves(chain, section=1)
    text = write(first + second, sequence=sequence)
    for wanted in None, chain:
        assert_mentions(
            refusal(target_of, text, chain=wanted),
            f"{chain}@1 (10 resolved, MET 1 to PRO 10), {chain}@2 (10 resolved, TYR 11 to VAL 20)",
            "a TER line" if write is as_pdb else "label_asym_id",
            f"FILE:{chain}@1+{chain}@2",
        )
    assert_holds(target_of(text, chain=f"{chain}@1"), first)
    target = target_of(text, chain=f"{chain}@2")
    assert_holds(target, second)
    assert f"Dropped: other chains ({chain}@1)." in notes_of(target)
    assert_holds(target_of(text, chain=f"{chain}@1+{chain}@2"), first + second)


@each_format
@listed_or_not
@any_id
@pytest.mark.parametrize("without", [[], [9, 10], [2, 3], [18, 19]])
def test_ter_at_a_gap_or_a_bond_parts_nothing(write, sequence, chain, without):
    atoms = helix(chain=chain, without=without)
    edge = max(without, default=10)
    written = [atom._replace(section=int(atom.position > edge)) for atom in atoms]
    target = target_of(write(written, sequence=sequence))
    assert_holds(target, atoms)
    assert ("Read as one chain with a gap" in notes_of(target)) == bool(without)


def test_the_listed_sequence_explains_ter_at_a_renumbered_gap():
    atoms = helix(without=[9, 10])
    written = [a._replace(section=1, number=a.number - 2) if a.number > 9 else a for a in atoms]
    assert_holds(target_of(as_pdb(written, sequence=SEQUENCE)), atoms)
    assert "several" in refusal(target_of, as_pdb(written))


@pytest.mark.parametrize("first_number", [23, 201])
def test_ter_before_what_no_loop_reaches_or_is_guessed_for(first_number):
    text = as_pdb(helix() + shifted(helix(first=first_number), 30, section=1))
    assert_holds(target_of(text, chain="A@1"), helix())


@each_format
@listed_or_not
@pytest.mark.parametrize("location", ["", "A"])
def test_numbers_that_start_again_part_chains(write, sequence, location):
    first = replaced(helix(without=[1, 2, 3, 4]), location=location)
    second = shifted(helix(without=[3, 4]), 30, location=location)
    text = write(first + second, sequence=sequence)
    assert "numbers start again" in refusal(target_of, text)
    assert_holds(target_of(text, chain="A@1"), first)
    assert_holds(target_of(text, chain="A@2"), second)


def test_a_second_chains_alternate_locations_stay_its_own():
    second = shifted(helix(), 30, location="A", occupancy=0.6)
    second = sorted(
        second + shifted(second, 1, location="B", occupancy=0.4), key=lambda a: a.number
    )
    text = as_pdb(replaced(helix(), occupancy=0.5) + second)
    assert_holds(target_of(text, chain="A@1"), helix())
    assert_holds(target_of(text, chain="A@2"), shifted(helix(), 30))


def test_the_numbers_of_a_fused_domain_part_nothing():
    atoms = helix(without=[14])
    written = [a._replace(number=a.number + 1000 * (7 < a.number < 14)) for a in atoms]
    assert_holds(target_of(as_pdb(written, sequence=SEQUENCE)), atoms)
    assert target_of(as_pdb(written)).templates[0].chain.sequence == SEQUENCE.replace("R", "")


@pytest.mark.parametrize("name", ["OXT", "OT2", "OC2", "O2"])
def test_a_terminal_oxygen_ends_a_chain(name):
    first, second = halves("")
    text = as_pdb(with_terminal_oxygen(first, name) + second)
    assert "terminal oxygen of PRO 10" in refusal(target_of, text)
    assert_holds(target_of(text, chain="@2"), second)


def test_an_unmarked_break_is_read_with_a_warning():
    first, second = halves()
    target = target_of(as_pdb(first + second))
    assert_holds(target, first + second)
    assert_mentions(notes_of(target), "Warning: read as one chain", "PRO 10 and TYR 11 (")


@pytest.mark.parametrize("chain", ["", "P"])
@pytest.mark.parametrize("first_number", [1, 40])
def test_segment_ids_name_chains(chain, first_number):
    second = shifted(helix(chain=chain, first=first_number, without=[9]), 30, segment="PROB")
    water = Atom("OH2", "TIP3", 1, (0.0, 0.0, 0.0), chain=chain, segment="SOLV")
    text = as_pdb([*replaced(helix(chain=chain), segment="PROA"), *second, water])
    assert_mentions(refusal(target_of, text), "PROA (20", "PROB (19", "FILE:PROA")
    target = target_of(text, chain="PROB")
    assert_holds(target, second)
    assert target.names()["templates"] == ["t:PROB"]
    assert "other chains (PROA); ligands and solvent (1 TIP3)" in notes_of(target)


def test_a_segment_id_also_names_a_chain_that_has_an_id():
    second = shifted(helix(chain="B", without=[1]), 30, segment="PROB")
    text = as_pdb(replaced(helix(), segment="PROA") + second)
    for name in "B", "PROB":
        assert_holds(target_of(text, chain=name), second)
    assert "different ids" in refusal(target_of, text, chain="A+B")
    assert "twice" in refusal(target_of, text, chain="B+PROB")


def test_a_label_id_saved_as_a_segment_id_is_not_taken_for_a_chain_id():
    text = as_pdb(replaced(helix(chain="H"), segment="B"))
    assert "no chain 'B'" in refusal(target_of, text, chain="B")


@each_format
@pytest.mark.parametrize("ids", [("AA", "BA", "A"), ("HA", "DA", "NA"), ("A1", "A2", "a2")])
def test_two_letter_ids(write, ids):
    chains = {id_: helix(chain=id_, without=range(1, n + 1)) for n, id_ in enumerate(ids)}
    text = write([atom for atoms in chains.values() for atom in atoms])
    assert f"{ids[0]} (20 resolved), {ids[1]} (19 resolved)" in refusal(target_of, text)
    for id_, atoms in chains.items():
        assert_holds(target_of(text, chain=id_), atoms)


def test_seqres_has_two_letter_ids_too():
    text = as_pdb(helix(chain="BA", without=[9]), sequence=SEQUENCE).replace(" A   20", "BA   20")
    assert types_of(target_of(text, chain="BA")) == SEQUENCE


def test_the_length_limit_holds_for_each_chain_that_shares_an_id():
    copies = [replaced(helix(SEQUENCE * 25, chain=""), section=n) for n in range(21)]
    target = target_of(as_pdb([atom for copy in copies for atom in copy]), chain="@21")
    assert target.templates[0].chain.sequence == SEQUENCE * 25


@each_format
@listed_or_not
@pytest.mark.parametrize(
    ("letters", "number", "fields"),
    [
        ("E", 21, {"section": 1}),
        ("E", 60, {"section": 1}),
        ("E", 501, {}),
        ("E", 21, {"segment": "LIG", "section": 1}),
        ("E", 1, {"chain": "B"}),
        ("E", 1, {"chain": "B", "record": "HETATM"}),
        ("EG", 501, {"record": "HETATM"}),
        ("EG", 21, {"record": "HETATM", "section": 1}),
    ],
)
def test_a_free_amino_acid_or_bound_peptide_is_a_ligand(write, sequence, letters, number, fields):
    ligand = shifted(helix(letters, first=number), 30, position=".", **fields)
    for atoms in helix() + ligand, ligand + helix():
        assert_holds(target_of(write(atoms, sequence=sequence), SEQUENCE + "EG"), helix())


def test_a_free_amino_acid_is_known_by_its_terminal_oxygen():
    ligand = with_terminal_oxygen(shifted(helix("E", first=21), 30))
    target = target_of(as_pdb(helix() + ligand), SEQUENCE + "E")
    assert_holds(target, helix())
    assert "ligands and solvent (1 GLU)" in notes_of(target)


@each_format
@listed_or_not
def test_a_peptide_of_hetatm_records(write, sequence):
    atoms = replaced(helix(without=[9, 19]), record="HETATM")
    water = Atom("O", "HOH", 21, (0.0, 0.0, 0.0), record="HETATM")
    assert_holds(target_of(write([*atoms, water], sequence=sequence)), atoms)


@each_format
def test_d_amino_acids_are_unknown_residues(write):
    atoms = replaced(helix("AAAAAG"), record="HETATM")
    for position, name in enumerate(["DAL", "DLE", "DPR", "DVA", "DPN"], 1):
        atoms = changed(atoms, position, residue=name)
    (template,) = target_of(write(atoms), "G").templates
    assert template.chain.sequence == "XXXXXG"
    assert all(residue.has_backbone for residue in template.chain.residues)


@each_format
@listed_or_not
def test_a_lone_modified_residue_at_an_end_is_not_a_ligand(write, sequence):
    atoms = changed(helix(without=[2, 3]), 1, residue="MSE", record="HETATM")
    assert_holds(target_of(write(atoms, sequence=sequence)), atoms)


def test_solvent_within_the_chain_drops_no_residue():
    atoms = changed(helix(), 1, residue="ZZZZ", record="HETATM")
    water = Atom("O", "HOH", 99, (0.0, 0.0, 0.0))
    (template,) = target_of(as_pdb([*atoms[:4], water, *atoms[4:]])).templates
    assert template.chain.sequence == "X" + SEQUENCE[1:]


@pytest.mark.parametrize(
    "wrong",
    [lambda n: n + 5, lambda n: n - 1, lambda n: n + 2 * (n > 12), lambda n: 1, lambda n: 21 - n],
    ids=["ahead", "from 0", "in part", "constant", "reversed"],
)
def test_a_wrong_label_seq_id_moves_and_drops_nothing(wrong):
    atoms = helix(without=[9, 10])
    written = [atom._replace(position=wrong(atom.position)) for atom in atoms]
    target = target_of(as_mmcif(written, sequence=SEQUENCE))
    assert_holds(target, atoms)
    assert types_of(target) == SEQUENCE
    assert "contradicts the atoms at their label_seq_id" in notes_of(target)


def test_a_residue_that_mmcif_calls_a_ligand_stays_if_bonded_into_the_chain():
    written = changed(helix(), 5, position=".", record="HETATM")
    assert_holds(target_of(as_mmcif(written, sequence=SEQUENCE)), helix())


def test_a_mutation_keeps_the_rest_of_mmcifs_sequence():
    atoms = helix(without=[9, 10])
    target = target_of(as_mmcif(atoms, sequence=SEQUENCE.replace("H", "A")))
    assert_holds(target, atoms)
    assert types_of(target) == SEQUENCE
    assert "in 1 of its residues" in notes_of(target)


def test_another_proteins_sequence_is_ignored_in_mmcif():
    target = target_of(as_mmcif(helix(without=[9]), sequence="A" * 30))
    assert types_of(target) == SEQUENCE.replace("I", "X")
    assert "so it is ignored" in notes_of(target)
