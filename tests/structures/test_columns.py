"""Columns and lines that are not needed, and those that are not where the format puts them."""

import re
from itertools import combinations

import pytest
import torch

from biotorch_assembly.errors import AssemblyError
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
    notes_of,
    replaced,
    shifted,
    target_of,
    types_of,
)

ATOMS = helix(without=[9, 10])


def assert_reads_as_clean(text):
    target = target_of(text)
    assert_holds(target, ATOMS)
    assert types_of(target) == SEQUENCE
    assert "contradicts" not in notes_of(target)


def with_atom_lines(edit):
    text = as_pdb(ATOMS, sequence=SEQUENCE)
    return re.sub(r"(?m)^ATOM.*", lambda line: edit(line[0]), text)


PDB_EDITS = {
    "hybrid-36 serial": lambda line: f"ATOM  A00{line[9:11].replace(' ', '0')}{line[11:]}",
    "starred serial": lambda line: f"ATOM  *****{line[11:]}",
    "blank serial": lambda line: f"ATOM       {line[11:]}",
    "wide serial": lambda line: f"ATOM 100000{line[11:]}",
    "serial that shifts the rest": lambda line: f"ATOM  100000{line[11:]}",
    "number that shifts the rest": lambda line: f"{line[:22]}100{int(line[22:26]):02}{line[26:]}",
    "five-digit number": lambda line: f"{line[:22]}100{int(line[22:26]):02}{line[27:]}",
    "starred occupancy and B": lambda line: f"{line[:54]}{'*' * 12}{line[66:]}",
    "charge and radius": lambda line: f"{line[:54]} -0.3000 1.8240",
    "bad element and charge": lambda line: f"{line[:76]}??1x",
    "serial as segment id": lambda line: f"{line[:72]}{line[7:11]}",
    "bad ANISOU": lambda line: f"ANISOU  x\n{line}\nANISOU\nANISOU",
    "indented": lambda line: f"  {line}",
    "single spaces": lambda line: " ".join(line.split()),
    "tabs": lambda line: "\t".join(line.split()),
}


@pytest.mark.parametrize("edit", PDB_EDITS)
def test_pdb_lines_as_programs_write_them(edit):
    assert_reads_as_clean(with_atom_lines(PDB_EDITS[edit]))


@pytest.mark.parametrize("chain", ["", "A", "AB"])
def test_pqr_with_spaces(chain):
    lines = [
        f"ATOM  {n:5}  {a.name:4} {a.residue} {chain:1} {a.number:3}     "
        f"{a.xyz[0]:8.3f} {a.xyz[1]:8.3f} {a.xyz[2]:8.3f} -0.3000 1.5000"
        for n, a in enumerate(ATOMS)
    ]
    assert_holds(target_of("\n".join(lines), chain=chain), ATOMS)


@pytest.mark.parametrize(
    "line",
    [
        "CRYST1    0.000    0.000    0.000   0.00   0.00  90.00 P 99",
        "CONECT*****9999x",
        "REMARK 350   BIOMT1 x",
        "SEQRES",
        "HETATM records follow",
        "HETATM 9999  O   HOH",
        "TERMINAL residues are charged",
        "HETATM 9999  O   HOH A 301    ************************  1.00  0.00           O",
        "HETATM 9999  O   HOH A****         nan     nan",
        "ATOM   9999  CA  ALA B   1         nan     nan     nan",
        "ATOM   9999  H   MET A   1    9999.999********9999.999",
    ],
)
def test_a_bad_line_that_is_not_needed(line):
    lines = as_pdb(ATOMS, sequence=SEQUENCE).splitlines()
    for at in 0, 6, len(lines) - 1, len(lines):
        assert_reads_as_clean("\n".join([*lines[:at], line, *lines[at:]]))


@pytest.mark.parametrize("chain", ["", "A", "1"])
@pytest.mark.parametrize("first", [1, 95, 990])
@pytest.mark.parametrize("lift", [0, -125])
def test_parmeds_pqr_has_only_its_coordinates_in_columns(chain, first, lift):
    atoms = helix(first=first, without=[9, 10])
    atoms = [a._replace(xyz=(*a.xyz[:2], a.xyz[2] + lift)) for a in atoms]
    lines = [
        f"ATOM  {n:5}  {a.name:3}  {a.residue:3} {chain:1} {a.number:3}    "
        f"{a.xyz[0]:7.3f} {a.xyz[1]:7.3f} {a.xyz[2]:7.3f}   0.0000   0.0000"
        for n, a in enumerate(atoms)
    ]
    target = target_of("\n".join(lines), chain=chain)
    torch.testing.assert_close(target.tensors(), target_of(as_pdb(atoms)).tensors(), rtol=0, atol=0)
    assert types_of(target) == SEQUENCE.replace("IP", "XX")


@pytest.mark.parametrize("chain", ["", "A"])
@pytest.mark.parametrize("by", [-2, -1, 1, 2])
def test_moved_fields_are_read_right_or_refused_by_line(chain, by):
    """Each run of neighbouring fields in turn moves into the spaces beside it."""
    atoms = helix(chain=chain, first=95, without=[9, 10])
    starts, read = [13, 17, 21, 22, 30, 38, 46, 54], 0
    for start, end in combinations(starts, 2):
        lines = []
        for line in as_pdb(atoms).splitlines()[:-1]:
            rest = line[:start] + " " * (end - start) + line[end:]
            moved = (" " * (start + by) + line[start:end]).ljust(len(line))
            pairs = list(zip(rest, moved, strict=True))
            if all(" " in pair for pair in pairs):
                lines.append("".join(map(max, pairs)))
        # Fields that touch may spell another valid line, such as one with the chain id 1.
        if [line.split() for line in lines] != [x.split() for x in as_pdb(atoms).splitlines()[:-1]]:
            continue
        try:
            target = target_of("\n".join(lines), chain=chain)
        except AssemblyError as error:
            assert re.search(r"[Ll]ine \d", str(error)), lines[0]
            continue
        assert types_of(target) == SEQUENCE.replace("IP", "XX"), lines[0]
        assert_holds(target, atoms)
        read += 1
    assert read


@pytest.mark.parametrize("residue", ["SER", "SEP"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda line: f"{line[:17]} {line[17:22]} ?? {line[27:]}",
        lambda line: f"ATOM  *****{line[11:17]} {line[17:22]} ?? {line[27:]}",
        lambda line: f"{line[:30]}  4.5221189.596  17.409 ",
    ],
    ids=["names", "names and serial", "coordinates"],
)
def test_a_line_that_fits_no_layout_is_refused(residue, edit):
    lines = as_pdb(changed(helix(), 1, residue=residue)).splitlines()
    lines[1] = edit(lines[1])
    assert_mentions(refusal(target_of, "\n".join(lines)).lower(), "line 2 ")


def test_adenine_in_chain_la_is_no_alanine():
    names = "P", "OP1", "C1'", "N9"
    rna = [Atom(name, "A", n, (5.0, 5.0, n), chain="LA") for n in (1, 2) for name in names]
    assert notes_of(target_of(as_pdb(helix() + rna))) == "Dropped: other chains (LA)."


def test_hybrid_36_numbers_count_a_gap():
    def number(n):
        return 9992 + n if n < 8 else f"A00{'0123456789ABC'[n - 8]}"

    target = target_of(as_pdb([atom._replace(number=number(atom.number)) for atom in ATOMS]))
    assert_holds(target, ATOMS)
    assert types_of(target) == SEQUENCE.replace("IP", "XX")


def test_like_neighbours_with_one_overflowed_number_stay_apart():
    sequence = "MKWWWDEFGGH"
    text = as_pdb(replaced(helix(sequence), number="****"))
    assert_holds(target_of(text, sequence), helix(sequence))


@each_format
def test_atoms_listed_apart_from_their_residue(write):
    atoms = sorted(helix(), key=lambda atom: atom.name == "CB")
    assert_holds(target_of(write(atoms)), atoms)


def without_columns(text, tags):
    head, table = text.split("loop_\n_atom_site.")
    lines = f"_atom_site.{table}".splitlines()
    names = [line.removeprefix("_atom_site.") for line in lines if line.startswith("_")]
    kept = [n for n, name in enumerate(names) if name not in tags]
    assert len(kept) == len(names) - len(tags)
    rows = [" ".join(row.split()[n] for n in kept) for row in lines[len(names) :]]
    return "\n".join([f"{head}loop_", *(lines[n] for n in kept), *rows])


@pytest.mark.parametrize(
    "tags",
    [
        "type_symbol",
        "group_PDB occupancy pdbx_PDB_model_num pdbx_PDB_ins_code label_alt_id",
        "auth_seq_id auth_asym_id",
        "label_seq_id",
        "label_entity_id",
        "label_asym_id label_entity_id label_seq_id",
        "auth_seq_id label_seq_id",
        "auth_asym_id label_asym_id",
    ],
)
def test_mmcif_without_optional_columns(tags):
    water = Atom("O", "HOH", 99, (0.0, 0.0, 0.0), record="HETATM")
    text = as_mmcif([*ATOMS, water], sequence=SEQUENCE)
    assert_reads_as_clean(without_columns(text, tags.split()))


MMCIF_EDITS = {
    "indented": lambda text: re.sub(r"(?m)^(?!data_|loop_)", "  ", text),
    "all indented": lambda text: re.sub(r"(?m)^", "\t", text),
    "rows wrapped": lambda text: text.replace(" ? ", "\n? "),
    "rows joined": lambda text: text.replace(" 1\nATOM", " 1 ATOM"),
    "tag beside loop": lambda text: text.replace("loop_\n", "loop_ "),
    "comments": lambda text: text.replace("\n_", " # Å\n\n_").replace("\nATOM", "\n#\nATOM"),
    "lower-case tags": lambda text: re.sub(r"(?m)^_.*", lambda tag: tag[0].lower(), text),
    "quotes": lambda text: text.replace(" CA ", ' "CA" ').replace(" A 1\n", " 'A' 1\n"),
    "only the author's names": lambda text: re.sub("label_(atom|comp)_id", r"auth_\1_id", text),
    "bad occupancy": lambda text: text.replace(" 1.0 ", " Å "),
    "no data_ line": lambda text: text.removeprefix("data_test"),
    "a block before": lambda text: f"data_ligand\n_chem_comp.id X\n{text}",
    "END": lambda text: f"{text}END\n",
    "bad categories": lambda text: (
        text.replace(
            "loop_", "_struct.title Å's two words\n_cell.a\n_cell.a\nloop_\n_x.a\n_x.b\n1\nloop_"
        )
        + "_refine.details 'unclosed\n"
    ),
    "tags in a text field": lambda text: text.replace(
        "data_test", "data_test\n_audit.text\n;\nloop_\n_atom_site.id\ndata_x\n;"
    ),
}


@pytest.mark.parametrize("edit", MMCIF_EDITS)
def test_mmcif_as_programs_write_it(edit):
    assert_reads_as_clean(MMCIF_EDITS[edit](as_mmcif(ATOMS, sequence=SEQUENCE)))


def test_later_data_blocks_are_dropped():
    target = target_of(as_mmcif(helix()) + as_mmcif(shifted(ATOMS, 3)))
    assert_holds(target, helix())
    assert notes_of(target) == "Dropped: later data blocks (1)."
