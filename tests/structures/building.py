"""Small helices, written as PDB and mmCIF text without a library."""

import math
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from biotorch_assembly.files.structures.target import read_target

SEQUENCE = "MKWDEFGHIPYACRNQLSTV"
NAMES = "MET LYS TRP ASP GLU PHE GLY HIS ILE PRO TYR ALA CYS ARG ASN GLN LEU SER THR VAL"
NAME_OF = dict(zip(SEQUENCE, NAMES.split(), strict=True))
TYPES = "ARNDCQEGHILKMFPSTWYVX-"
# Radius, angle and height about the axis of an alpha helix, in AlphaFold's order of atoms.
HELIX = {"N": (1.56, -27, -0.92), "CA": (2.28, 0, 0), "C": (1.68, 27, 1.07), "CB": (3.3, 18, -0.8)}

SLOTS = {"N": 0, "CA": 1, "C": 2, "CB": 3, "O": 4, "OG": 8, "OG1": 9, "CD": 11, "CD1": 12}
SLOTS |= {"SE": 18, "OXT": 36}


class Atom(NamedTuple):
    name: str
    residue: str
    number: int
    xyz: tuple
    position: int | str = "."
    chain: str = "A"
    insertion: str = ""
    location: str = ""
    occupancy: float = 1.0
    record: str = "ATOM"
    segment: str = ""
    section: int = 0
    """Where it changes, PDB has a TER line and mmCIF another label_asym_id."""


def helix(sequence=SEQUENCE, chain="A", first=1, without=()):
    """`without` lists unresolved positions, counting from 1."""

    def place(n, radius, angle, height):
        angle = math.radians(100 * n + angle)
        xyz = 20 + radius * math.cos(angle), radius * math.sin(angle) - 9, 1.5 * n + height
        return tuple(round(x, 3) for x in xyz)

    return [
        Atom(name, NAME_OF[letter], first + n, place(n, *where), n + 1, chain)
        for n, letter in enumerate(sequence)
        for name, where in HELIX.items()
        if (letter, name) != ("G", "CB") and n + 1 not in without
    ]


def changed(atoms, at, **fields):
    return [atom._replace(**fields) if atom.position == at else atom for atom in atoms]


def shifted(atoms, by, **fields):
    return [a._replace(xyz=(a.xyz[0] + by, *a.xyz[1:]), **fields) for a in atoms]


def replaced(atoms, **fields):
    return [atom._replace(**fields) for atom in atoms]


def _pdb_line(serial, a):
    names = f"{a.residue:>3}{a.chain:>2}" if len(a.residue) < 4 else f"{a.residue}{a.chain:1}"
    return (
        f"{a.record:6}{serial:5} {' ' + a.name if len(a.name) < 4 else a.name:4}{a.location:1}"
        f"{names}{a.number:>4}{a.insertion:1}   {a.xyz[0]:8.3f}{a.xyz[1]:8.3f}{a.xyz[2]:8.3f}"
        f"{a.occupancy:6.2f} 20.00      {a.segment:4} {a.name[0]}"
    )


def as_pdb(*models, sequence=""):
    names = [NAME_OF[letter] for letter in sequence]
    lines = [
        f"SEQRES{n // 13 + 1:4} A{len(names):5}  {' '.join(names[n : n + 13])}"
        for n in range(0, len(names), 13)
    ]
    for model, atoms in enumerate(models, 1):
        body = []
        for n, a in enumerate(atoms, 1):
            if body and a.section != atoms[n - 2].section:
                body.append("TER")
            body.append(_pdb_line(n, a))
        lines += [f"MODEL {model:8}", *body, "ENDMDL"] if models[1:] else body
    return "\n".join([*lines, "END", ""])


def as_mmcif(*models, sequence=""):
    """Chain A is entity 1, with the deposited `sequence`. No label id equals the author's."""
    lines = ["data_test"]
    if sequence:
        lines += ["loop_", *(f"_entity_poly_seq.{c}" for c in ("entity_id", "num", "mon_id"))]
        lines += [f"1 {n} {NAME_OF[letter]}" for n, letter in enumerate(sequence, 1)]
    columns = (
        "group_PDB type_symbol label_atom_id label_alt_id label_comp_id label_asym_id "
        "label_entity_id label_seq_id pdbx_PDB_ins_code Cartn_x Cartn_y Cartn_z occupancy "
        "auth_seq_id auth_asym_id pdbx_PDB_model_num"
    )
    lines += ["loop_", *(f"_atom_site.{column}" for column in columns.split())]
    lines += [
        f"{a.record} {a.name[0]} {a.name} {a.location or '.'} {a.residue} Z{a.chain}{a.section} "
        f"{1 if a.chain == 'A' and a.position != '.' else 2} {a.position} {a.insertion or '?'} "
        f"{a.xyz[0]:.3f} {a.xyz[1]:.3f} {a.xyz[2]:.3f} {a.occupancy} {a.number} "
        f"{a.chain or '.'} {model}"
        for model, atoms in enumerate(models, 1)
        for a in atoms
    ]
    return "\n".join([*lines, ""])


each_format = pytest.mark.parametrize("write", [as_pdb, as_mmcif])
listed_or_not = pytest.mark.parametrize("sequence", [SEQUENCE, ""], ids=["listed", "unlisted"])


def target_of(structure, query=SEQUENCE, chain=None):
    """From the files' text or bytes, saved in the working directory."""
    files = {Path("q.fasta"): f">q\n{query}\n", Path("t.structure"): structure}
    for file, content in files.items():
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_target(Path("q.fasta"), [(Path("t.structure"), chain)])


def notes_of(target):
    return "\n".join(target.templates[0].notes())


def types_of(target):
    return "".join(TYPES[number] for number in target.tensors()["template_aatype"][0, 0])


def assert_holds(target, atoms):
    """The query's positions hold just these atoms, centred."""
    positions, mask = torch.zeros(len(target.letters), 37, 3), torch.zeros(len(target.letters), 37)
    centre = torch.tensor([atom.xyz for atom in atoms]).mean(0)
    for atom in atoms:
        place = atom.position - 1, SLOTS[atom.name]
        positions[place], mask[place] = torch.tensor(atom.xyz) - centre, 1
    tensors = target.tensors()
    assert torch.equal(tensors["template_all_atom_mask"][0, 0], mask.bool())
    torch.testing.assert_close(tensors["template_all_atom_positions"][0, 0], positions)
