"""The names of residues and atoms that simulation programs write."""

import pytest

from tests.structures.building import (
    SEQUENCE,
    Atom,
    as_mmcif,
    as_pdb,
    assert_holds,
    changed,
    each_format,
    helix,
    notes_of,
    replaced,
    target_of,
    types_of,
)


def with_atoms(position, *names):
    """The helix with more atoms in one residue."""
    template = next(atom for atom in helix() if atom.position == position)
    extra = [template._replace(name=name, xyz=(float(n), 2.0, 3.0)) for n, name in enumerate(names)]
    return sorted(helix() + extra, key=lambda atom: atom.position)


@each_format
@pytest.mark.parametrize(
    ("position", "written", "meant"),
    [
        (9, ["CD"], ["CD1"]),
        (10, ["CD"], ["CD"]),
        (18, ["OG1"], ["OG"]),
        (19, ["OG"], ["OG1"]),
        (20, ["OT1", "OT2"], ["O", "OXT"]),
        (20, ["OC1", "OC2"], ["O", "OXT"]),
        (20, ["O1", "O2"], ["O", "OXT"]),
        (20, ["OCT2", "OCT1"], ["OXT", "O"]),
        (20, ["O", "OT"], ["O", "OXT"]),
        (20, ["OT1", "O"], ["OXT", "O"]),
    ],
)
def test_an_atom_fills_the_slot_that_its_name_means(write, position, written, meant):
    target = target_of(write(with_atoms(position, *written)))
    assert_holds(target, with_atoms(position, *meant))
    assert notes_of(target) == ""


def test_a_modified_residues_own_oxygens_are_not_terminal():
    assert_holds(target_of(as_pdb(changed(with_atoms(18, "O1", "O2"), 18, residue="SEP"))), helix())


@each_format
@pytest.mark.parametrize("record", ["ATOM", "HETATM"])
@pytest.mark.parametrize("chain", ["", "A"])
@pytest.mark.parametrize(
    "names",
    [
        {1: "NMET", 8: "HIE", 13: "CYX", 20: "CVAL"},
        {2: "LYSH", 4: "ASPH", 5: "GLUH", 8: "HISB", 13: "CYS2", 14: "ARGN"},
        {2: "LSN", 4: "ASPP", 5: "GLUP", 8: "HSE"},
        {2: "LYN", 4: "ASH", 5: "GLH", 8: "NHID", 11: "TYM", 13: "CCYX"},
        {2: "LY0", 4: "AS0", 5: "GL0", 8: "HI+", 11: "TY-", 13: "CY-"},
        {11: "TYRX"},
    ],
    ids=["Amber", "GROMACS", "CHARMM", "PDB2PQR", "PARSE", "unheard of"],
)
def test_states_and_termini_are_standard_residues(write, record, chain, names):
    atoms = replaced(helix(chain=chain), record=record)
    for position, name in names.items():
        atoms = changed(atoms, position, residue=name)
    target = target_of(write(atoms))
    assert_holds(target, helix())
    assert (types_of(target), notes_of(target)) == (SEQUENCE, "")


@each_format
def test_the_listed_sequence_may_use_such_names(write):
    text = write(helix(without=[13]), sequence=SEQUENCE).replace("HIS", "HSE").replace("CYS", "CYX")
    assert types_of(target_of(text)) == SEQUENCE


CHARMM_PATCHES = {
    1: ("NTER", "N CA"),
    4: ("ASPP", "CB"),
    5: ("GLUP", "CB"),
    7: ("GLYP", "N CA"),
    10: ("PROP", "N CA"),
    13: ("DISU", "CB"),
    20: ("CTER", "C"),
}
PQR_NAMES = {
    "from column 17": lambda name, residue: f" {name:3}{residue:>4} ",
    "from column 18": lambda name, residue: f" {name:3} {residue:4}",
    "with spaces": lambda name, residue: f"  {name:3} {residue:>4} ",
}


@pytest.mark.parametrize("layout", PQR_NAMES)
@pytest.mark.parametrize("chain", ["", "B"])
@pytest.mark.parametrize(
    "patches",
    [
        CHARMM_PATCHES,
        {1: ("TER", "N CA"), 20: ("TER", "C")},
        {1: ("BK+", "N CA C"), 10: ("PR+", "N CA"), 20: ("BK-", "N CA C")},
        {4: ("ASPP", "N CA C CB"), 5: ("GLUP", "N CA C CB")},
    ],
    ids=["CHARMM", "cut", "PARSE", "whole residues"],
)
def test_atoms_named_after_a_patch_stay_in_their_residue(layout, chain, patches):
    lines = []
    for n, a in enumerate(helix()):
        patch, patched = patches.get(a.position, ("", ""))
        residue = patch if a.name in patched.split() else a.residue
        names = PQR_NAMES[layout]("1CB" if residue == "DISU" else a.name, residue)
        xyz = "".join(f"{x:8.3f}" for x in a.xyz)
        lines.append(f"ATOM  {n:5} {names}{chain:1}{a.number:4}    {xyz} -0.3000 1.8500")
    target = target_of("\n".join(lines), chain=chain)
    assert_holds(target, helix())
    assert (types_of(target), notes_of(target)) == (SEQUENCE, "")


def test_an_alternate_location_is_no_start_of_a_name():
    atoms = changed(helix(), 20, location="C")
    assert "alternate locations (in 1 " in notes_of(target_of(as_pdb(atoms)))


def test_homoserine_is_not_charmms_histidine():
    atoms = changed(helix(), 8, residue="HSE", record="HETATM")
    atoms = [a._replace(name="C3") if (a.position, a.name) == (8, "CB") else a for a in atoms]
    assert types_of(target_of(as_mmcif(atoms)))[7] == "S"


def test_four_letter_solvent_starts_no_chain():
    solvent = [Atom("O", name, n, (0.0, 0.0, n)) for name in ("TIP3", "POPC") for n in (1, 2)]
    notes = notes_of(target_of(as_pdb(helix() + solvent)))
    assert notes == "Dropped: ligands and solvent (2 TIP3, 2 POPC)."
