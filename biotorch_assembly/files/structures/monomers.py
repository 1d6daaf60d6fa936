"""What a residue's name means, by the copy of the PDB's chemical dictionary in biotite."""

from functools import cache

from biotite.sequence import ProteinSequence
from biotite.structure.info import amino_acid_names, get_from_ccd

from biotorch_assembly.ops.residues import AMINO_ACIDS, UNKNOWN

STANDARD = {ProteinSequence.convert_letter_1to3(letter): letter for letter in AMINO_ACIDS}


@cache
def is_amino_acid(name: str) -> bool:
    return name in amino_acid_names()


@cache
def atom_names_of(name: str) -> frozenset[str]:
    atoms = get_from_ccd("chem_comp_atom", name, "atom_id")
    return frozenset(() if atoms is None else atoms.as_array().tolist())


@cache
def letter_of(name: str) -> str:
    """The one-letter code of a standard residue or of a modified one's parent, or else unknown."""
    if name in STANDARD:
        return STANDARD[name]
    parent = get_from_ccd("chem_comp", name, "mon_nstd_parent_comp_id")
    return UNKNOWN if parent is None else STANDARD.get(str(parent.as_item()).upper(), UNKNOWN)
