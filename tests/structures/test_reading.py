"""Structure files with their ordinary quirks, in both formats."""

import gzip
import re

import pytest
import torch

from biotorch_assembly.files.structures import formats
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
    shifted,
    target_of,
    types_of,
)


@each_format
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# Ångström\n{text}".encode("latin-1"),
    ],
    ids=["plain", "gzip", "windows", "latin-1"],
)
def test_ways_of_saving(write, saved):
    target = target_of(saved(write(helix(first=-1), sequence=SEQUENCE)))
    assert_holds(target, helix())
    assert (types_of(target), notes_of(target)) == (SEQUENCE, "")


@each_format
@listed_or_not
def test_unresolved_residues_keep_their_place(write, sequence):
    atoms = helix(without=[1, 9, 10, 11])
    target = target_of(write(atoms, sequence=sequence))
    assert_holds(target, atoms)
    assert types_of(target) == (sequence or "-KWDEFGHXXXACRNQLSTV")
    assert target.templates[0].coverage == 16 / 20
    assert "9-11" in notes_of(target)


@pytest.mark.parametrize("without", [[7, 8], [8, 9], [9, 10], [10, 11]])
@pytest.mark.parametrize("renumbered", [False, True])
def test_a_break_in_a_repeat_is_placed_by_the_bonds(without, renumbered):
    sequence = "MKWDEFGGGGGACRNQLSTV"
    atoms = helix(sequence, without=without)
    written = [
        a._replace(number=a.number - 2 * (renumbered and a.number > without[0])) for a in atoms
    ]
    assert_holds(target_of(as_pdb(written, sequence=sequence), sequence), atoms)


def test_a_lone_residue_in_a_repeat_is_placed_by_its_number():
    sequence = "MKWDEFGGGGGACRNQLSTV"
    atoms = helix(sequence, without=[7, 8, 9, 11])
    assert_holds(target_of(as_pdb(atoms, sequence=sequence), sequence), atoms)


def test_a_short_end_beyond_a_long_unlisted_loop_is_aligned():
    sequence = SEQUENCE * 2
    atoms = helix(sequence, without=range(21, 39))
    assert_holds(target_of(as_pdb(atoms), sequence), atoms)


def test_atoms_outrank_a_stale_sequence():
    target = target_of(as_pdb(helix(), sequence=SEQUENCE.replace("H", "A")))
    assert_holds(target, helix())
    assert "contradicts" in notes_of(target)


@each_format
@listed_or_not
def test_insertion_codes_and_odd_numbers_keep_the_files_order(write, sequence):
    atoms = [a._replace(number=a.number - 12) if a.number > 12 else a for a in helix()]
    for position, code in zip([9, 10, 11], "CBA", strict=True):
        atoms = changed(atoms, position, number=12, insertion=code)
    assert_holds(target_of(write(atoms, sequence=sequence)), helix())


@each_format
def test_modified_residues_take_their_parents_type(write):
    atoms = [Atom("SE", "MSE", 1, (25.0, -7.0, 0.5), 1), *helix()]
    for position, name in {1: "MSE", 10: "HYP", 13: "SEC", 18: "SEP"}.items():
        atoms = changed(atoms, position, residue=name, record="HETATM")
    target = target_of(write(changed(atoms, 8, residue="HSE")))
    assert_holds(target, atoms)
    assert types_of(target) == SEQUENCE.replace("C", "X")
    assert_mentions(notes_of(target), "1 MSE as M", "1 SEC as X")


@each_format
@pytest.mark.parametrize(("occupancy", "second_wins"), [(0.3, True), (0.5, False), (0.7, False)])
@pytest.mark.parametrize("second_residue", ["TRP", "PHE"])
def test_the_most_occupied_location_counts(write, occupancy, second_wins, second_residue):
    first = shifted(helix()[8:12], 0, location="A", occupancy=occupancy)
    second = shifted(first, 0.25, location="B", occupancy=1 - occupancy, residue=second_residue)
    before, after = helix()[:8], helix()[12:]
    target = target_of(write(before + first + second + after))
    assert_holds(target, before + (second if second_wins else first) + after)
    assert types_of(target)[2] == ("F" if second_wins and second_residue == "PHE" else "W")


@each_format
@listed_or_not
def test_only_the_first_models_chain_counts(write, sequence):
    ligand = shifted(helix("E", first=21), 30, position=".", record="HETATM")
    water = Atom("O", "HOH", 3, (1.0, 2.0, 3.0))
    hydrogen = helix()[0]._replace(name="H")
    dna = Atom("P", "DA", 1, (5.0, 5.0, 5.0), chain="D")
    first = [dna, *helix(), hydrogen, *ligand, water]
    target = target_of(write(first, shifted(helix(), 4), sequence=sequence), SEQUENCE + "E")
    assert_holds(target, helix())
    assert_mentions(
        notes_of(target), "models (1)", "chains (D)", "1 GLU, 1 HOH", "non-standard atoms (1)"
    )


DNA = [Atom("P", "DA", 1, (5.0, 5.0, 5.0), chain="B")]


@pytest.mark.parametrize(
    ("write", "where"),
    [
        (lambda a, b: as_pdb(a) + as_pdb(b), r"before line \d+ \(END\)"),
        (as_pdb, r"before line \d+ \(ENDMDL\)"),
        (as_mmcif, "in its first model"),
        (lambda a, b: as_mmcif(a) + as_mmcif(b), "in its first data block"),
    ],
    ids=["END", "PDB models", "mmCIF models", "blocks"],
)
@pytest.mark.parametrize(
    ("first", "problem"),
    [(helix(), "no chain 'B'"), (DNA, "no protein chain"), (helix() + DNA, "B is not a protein")],
    ids=["no chain", "no protein", "not a protein"],
)
def test_a_refusal_tells_what_was_skipped(write, where, first, problem):
    message = refusal(target_of, write(first, helix(chain="B")), chain="B")
    assert re.search(f"{problem}[^.]* {where}. The atoms after that are skipped", message)


def test_a_refusal_blames_nothing_that_the_file_lacks():
    message = refusal(target_of, as_pdb(helix()), chain="B")
    assert message.endswith("It has no chain 'B'. Choose from A (20 resolved), as in FILE:A.")


def test_an_appended_file_is_no_model_and_lists_no_residues():
    first, other = as_pdb(helix(without=[20]), sequence=SEQUENCE), SEQUENCE[::-1]
    target = target_of(first + as_pdb(helix(other), sequence=other))
    assert target.templates[0].chain.sequence == SEQUENCE
    assert f"Dropped: all atoms after line {len(first.splitlines())} (END)." in notes_of(target)


def test_stray_lines_and_omitted_columns():
    lines = [line[:54] for line in as_pdb(helix()).splitlines()[:-1]]
    lines[9:9] = ["MODELLER wrote this", "", "ATOMIC energies follow"]
    assert_holds(target_of("\n".join([*lines, "model 1", "score -3.5"])), helix())


def test_missing_atoms_are_reported():
    atoms = [a for a in helix() if (a.position, a.name) not in [(3, "CB"), (5, "N")]]
    target = target_of(as_pdb(atoms))
    assert_holds(target, atoms)
    assert_mentions(notes_of(target), "lacks N, CA or C: 5.", "without CB: 3.")


@each_format
def test_choosing_a_chain(write):
    dna = Atom("P", "DA", 1, (5.0, 5.0, 5.0), chain="D")
    text = write([dna, *helix(), *helix(chain="b", without=[1, 2])])
    assert_holds(target_of(text, chain="b"), helix(without=[1, 2]))
    for chain, cause in {None: "several", "D": "not a protein", "B": "no chain 'B'"}.items():
        message = refusal(target_of, text, chain=chain)
        assert_mentions(message, "t.structure", cause, "A (20 resolved), b (18 resolved)")
    assert "no protein chain" in refusal(target_of, write([dna]))


def test_an_insertion_a_deletion_and_a_substitution():
    template = SEQUENCE + SEQUENCE[::-1]
    query = "PP" + template[:12] + "GG" + template[12:27] + template[29:33] + "A" + template[34:]
    target = target_of(as_pdb(helix(template)), query)
    assert types_of(target) == f"--{template[:12]}--{template[12:27]}{template[29:]}"
    assert (target.templates[0].identity, target.templates[0].coverage) == (37 / 38, 38 / 42)
    assert_mentions(notes_of(target), "no partner: 1-2, 15-16.", "2 of its 40")
    assert not target.tensors()["template_all_atom_mask"][0, 0, [0, 1, 14, 15]].any()


def test_an_unrelated_template_is_flagged():
    assert "unrelated" in notes_of(target_of(as_pdb(helix()), "GGGGWDGGGG"))


@pytest.mark.parametrize(
    ("atoms", "query"), [([a for a in helix() if a.name == "CA"], SEQUENCE), (helix("WWW"), "PPP")]
)
def test_a_template_that_covers_nothing_is_switched_off(atoms, query):
    target = target_of(as_pdb(atoms), query)
    assert torch.equal(target.tensors()["template_mask"], torch.tensor([[False]]))
    assert "covers no residue" in notes_of(target)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no atoms"),
        ("<html>404</html>", "no atoms"),
        (as_pdb(helix())[:-40], "line 79 are not three finite numbers"),
        (as_mmcif(helix())[:-20], "Line 97 has 11 values, and most have 16"),
        (as_mmcif(helix()).replace("Cartn_y", "other"), "Cartn_y"),
        (as_mmcif([]), "no atoms"),
        (as_pdb(helix())[:-30], "line 79 are not"),
        (as_pdb(helix())[:-70], "Line 79 does not hold"),
        (as_pdb(helix()).replace("  -9.708", " " * 8), "line 1 are not"),
        (as_pdb(helix()).replace("  -9.708", "*" * 8), "'********'"),
        (as_mmcif(helix()).replace("-9.708", "?"), "row 1 of atom_site"),
        (as_pdb(shifted(helix(), float("nan"))), "not three finite numbers: 'nan'"),
        (gzip.compress(as_pdb(helix()).encode())[:-30], "damaged gzip"),
        (as_pdb(helix()).encode("utf-16"), "UTF-16"),
        (as_mmcif(helix(), sequence=SEQUENCE * 501), "limit is 10000"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_bad_file_is_named_with_the_cause(content, cause):
    assert_mentions(refusal(target_of, content), "t.structure", cause)


def test_the_size_limit_holds_for_the_unpacked_text(monkeypatch):
    monkeypatch.setattr(formats, "MOST_MEGABYTES", 1)
    assert "over 1 MB" in refusal(target_of, gzip.compress(b" " * 2_000_000))
