"""Atoms grouped into residues, with one location for each."""

from dataclasses import dataclass, field

import numpy as np
from biotite.structure import AtomArray
from numpy.typing import NDArray

from biotorch_assembly.ops.residues import ATOM_NAMES

# In Å. A peptide bond is 1.33 long and its CA atoms lie 3.8 apart.
LONGEST_PEPTIDE_BOND, LONGEST_CA_STEP = 2.0, 4.3
NO_ALTERNATIVE = ("", " ", ".", "?")


@dataclass(eq=False)
class Residue:
    name: str
    number: int = 0
    insertion: str = ""
    position: int = 0
    hetero: bool = False
    has_alternatives: bool = False
    atoms: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    occupancies: dict[str, float] = field(default_factory=dict)

    @property
    def has_backbone(self) -> bool:
        return {"N", "CA", "C"} <= self.atoms.keys()

    def is_bonded_to(self, following: "Residue") -> bool:
        for own, other, longest in ("C", "N", LONGEST_PEPTIDE_BOND), ("CA", "CA", LONGEST_CA_STEP):
            if own in self.atoms and other in following.atoms:
                return bool(np.linalg.norm(self.atoms[own] - following.atoms[other]) < longest)
        return False

    def standard_atoms(self) -> dict[str, NDArray[np.float32]]:
        """Those among AlphaFold's 37, named as OpenFold names them."""
        atoms = {name: self.atoms[name] for name in ATOM_NAMES if name in self.atoms}
        if self.name == "MSE" and "SE" in self.atoms:
            atoms["SD"] = self.atoms["SE"]
        if self.name == "ARG" and {"CD", "NH1", "NH2"} <= atoms.keys():
            pair = atoms["NH1"], atoms["NH2"]
            atoms["NH1"], atoms["NH2"] = sorted(pair, key=lambda x: np.linalg.norm(x - atoms["CD"]))
        return atoms


def residues_of(atoms: AtomArray) -> list[Residue]:
    """One chain's residues in the file's order. The first of the most occupied locations counts."""
    residues: list[Residue] = []
    latest: dict[tuple[object, ...], Residue] = {}
    residue = None
    columns = ["res_name", "res_id", "ins_code", "position", "hetero"]
    columns += ["atom_name", "altloc_id", "occupancy"]
    rows = zip(*(atoms.get_annotation(name).tolist() for name in columns), atoms.coord, strict=True)
    for *identity, name, location, occupancy, coordinates in rows:
        is_alternative = location not in NO_ALTERNATIVE
        previous, residue = residue, latest.get(tuple(identity))
        # Numbers may start again within a chain, and a residue's atoms need not be listed together.
        if not residue or (
            residue is not previous and name in residue.atoms and not is_alternative
        ):
            residue = latest[tuple(identity)] = Residue(*identity)
            residues.append(residue)
        residue.has_alternatives |= is_alternative
        if name not in residue.atoms or occupancy > residue.occupancies[name]:
            residue.atoms[name], residue.occupancies[name] = coordinates, occupancy
    return _without_rivals(residues)


def _without_rivals(residues: list[Residue]) -> list[Residue]:
    """Where the alternatives at one number are different amino acids, the most occupied."""
    places: dict[object, list[Residue]] = {}
    for residue in residues:
        place = (residue.number, residue.insertion, residue.position)
        places.setdefault(place if residue.has_alternatives else residue, []).append(residue)
    return [max(rivals, key=lambda r: min(r.occupancies.values())) for rivals in places.values()]
