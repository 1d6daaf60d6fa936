"""How AlphaFold 2 numbers residue types and atoms."""

from torch import Tensor

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
UNKNOWN, GAP = "X", "-"
QUERY_TYPES = AMINO_ACIDS + UNKNOWN
TEMPLATE_TYPES = QUERY_TYPES + GAP
ATOM_NAMES = (
    *("N", "CA", "C", "CB", "O", "CG", "CG1", "CG2", "OG", "OG1", "SG", "CD", "CD1", "CD2", "ND1"),
    *("ND2", "OD1", "OD2", "SD", "CE", "CE1", "CE2", "CE3", "NE", "NE1", "NE2", "OE1", "OE2"),
    *("CH2", "NH1", "NH2", "OH", "CZ", "CZ2", "CZ3", "NZ", "OXT"),
)
N, CA, C, CB = range(4)
BACKBONE = slice(N, C + 1)


def known_types(aatype: Tensor, types: str) -> tuple[Tensor, Tensor]:
    """The numbers clamped to those of `types`, and whether each was in range."""
    number = aatype.long()
    nearest = number.clamp(0, len(types) - 1)
    return nearest, nearest == number
