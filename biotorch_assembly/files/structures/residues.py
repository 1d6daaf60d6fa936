"""A residue, with one location for each of its atoms."""

import math
from dataclasses import dataclass, field

from biotorch_assembly.ops.residues import ATOM_NAMES

# In Å. A peptide bond is 1.33 long and its CA atoms lie 3.8 apart.
LONGEST_PEPTIDE_BOND, LONGEST_CA_STEP = 2.0, 4.3
# In Å, for poor geometry and for links through a side chain.
SLACK = 1.0

Point = tuple[float, float, float]


@dataclass(eq=False)
class Residue:
    """The fields that an `Atom` has too mean the same."""

    name: str
    written_name: str = ""
    """As in the file, which may use a force field's name."""
    number: int = 0
    insertion: str = ""
    listed_number: str = ""
    section: int | str = 0
    segment: str = ""
    entity: str | None = None
    hetero: bool = False
    has_alternatives: bool = False
    atoms: dict[str, Point] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    """A sentence on each of its standard atoms whose coordinates cannot be read."""

    def __str__(self) -> str:
        return f"{self.written_name} {self.number}{self.insertion}"

    @property
    def has_backbone(self) -> bool:
        return {"N", "CA", "C"} <= self.atoms.keys()

    def is_bonded_to(self, following: Residue) -> bool:
        """Unreadable coordinates count as bonded, so that they are reported and part no chain."""
        for own, other, longest in ("C", "N", LONGEST_PEPTIDE_BOND), ("CA", "CA", LONGEST_CA_STEP):
            if own in self.atoms and other in following.atoms:
                return not math.dist(self.atoms[own], following.atoms[other]) >= longest
        return False

    def distance_to(self, other: Residue) -> float:
        """Between the CA atoms, or 0 if one is missing."""
        if "CA" in self.atoms and "CA" in other.atoms:
            return math.dist(self.atoms["CA"], other.atoms["CA"])
        return 0.0

    def reaches(self, following: Residue, missing: int) -> bool:
        """Whether that many unresolved residues could span the distance."""
        return self.distance_to(following) <= (missing + 1) * LONGEST_CA_STEP + SLACK

    def standard_atoms(self) -> dict[str, Point]:
        """Those among AlphaFold's 37, named as OpenFold names them."""
        atoms = {name: self.atoms[name] for name in ATOM_NAMES if name in self.atoms}
        if self.name == "MSE" and "SE" in self.atoms:
            atoms["SD"] = self.atoms["SE"]
        if self.name == "ARG" and {"CD", "NH1", "NH2"} <= atoms.keys():
            pair = atoms["NH1"], atoms["NH2"]
            atoms["NH1"], atoms["NH2"] = sorted(pair, key=lambda x: math.dist(x, atoms["CD"]))
        return atoms
