"""One protein chain of a structure, along its whole sequence."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.structures.alignment import require_alignable
from biotorch_assembly.files.structures.formats import NO_POSITION, Structure
from biotorch_assembly.files.structures.monomers import STANDARD, is_amino_acid, letter_of
from biotorch_assembly.files.structures.residues import Residue, residues_of
from biotorch_assembly.files.structures.unresolved import positions_by_number, positions_in
from biotorch_assembly.ops.residues import ATOM_NAMES


@dataclass(frozen=True)
class Chain:
    id: str
    residues: list[Residue]
    """Unresolved ones have no atoms."""
    notes: list[str]

    @property
    def sequence(self) -> str:
        return "".join(letter_of(residue.name) for residue in self.residues)

    def atom_table(self) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Positions [L, 37, 3] about their mean, zero where absent, and which are present."""
        positions = np.zeros((len(self.residues), len(ATOM_NAMES), 3), np.float32)
        present = np.zeros(positions.shape[:2], bool)
        for row, residue in enumerate(self.residues):
            for name, coordinates in residue.standard_atoms().items():
                place = row, ATOM_NAMES.index(name)
                positions[place], present[place] = coordinates, True
        # In float32 and in this order, as OpenFold: rounding decides the bin next to an edge.
        if present.any():
            positions[present] -= positions[present].mean(axis=0)
        return positions, present


def protein_chains(structure: Structure) -> list[str]:
    atoms = structure.atoms
    amino_acids = [name for name in np.unique(atoms.res_name) if is_amino_acid(name)]
    is_amino = np.isin(atoms.res_name, amino_acids)

    def is_protein(chain: str) -> bool:
        if names := structure.sequences.get(chain):
            return 2 * sum(map(is_amino_acid, names)) >= len(names)
        return bool((is_amino & ~atoms.hetero)[atoms.chain_id == chain].any())

    return list(filter(is_protein, dict.fromkeys(atoms.chain_id[is_amino].tolist())))


def read_chain(structure: Structure, wanted: str | None) -> Chain:
    """The chain with the author's id `wanted`, or else the only protein chain."""
    chain, atoms = _choose(structure, wanted), structure.atoms
    groups = residues_of(atoms[atoms.chain_id == chain])
    names, notes = structure.sequences.get(chain, []), []
    resolved = [group for group in groups if group.position != NO_POSITION]
    is_numbered = len({residue.position for residue in resolved}) == len(resolved) > 0
    resolved = resolved if is_numbered else _polymer(groups)
    if not resolved:
        raise AssemblyError(f"Chain {chain} has no linked amino acids. Name another chain.")
    require_alignable(max(len(names), len(resolved)), f"Chain {chain}")
    positions = [r.position for r in resolved] if is_numbered else positions_in(names, resolved)
    if positions is None:
        notes += ["The listed sequence contradicts the atoms, so it is ignored."] * bool(names)
        positions = positions_by_number(resolved)
        names = ["UNK"] * (positions[-1] + 1)
    placed = dict(zip(positions, resolved, strict=True))
    residues = [placed.get(place) or Residue(name) for place, name in enumerate(names)]
    return Chain(chain, residues, [*notes, *_losses(structure, chain, groups, resolved)])


def _choose(structure: Structure, wanted: str | None) -> str:
    chains = protein_chains(structure)
    if not chains:
        raise AssemblyError("It has no protein chain. Name another file.")
    if wanted in chains or (wanted is None and len(chains) == 1):
        return chains[0] if wanted is None else wanted
    if wanted is None:
        problem = "It has several protein chains"
    elif wanted in structure.atoms.chain_id:
        problem = f"Chain {wanted} is not a protein"
    else:
        problem = f"It has no chain {wanted!r} among the author's ids"
    choices = listing((f"{c or 'no id'} ({_length(structure, c)} resolved)" for c in chains), 60)
    raise AssemblyError(f"{problem}. Choose from {choices}, as in FILE:{chains[0]}.")


def _length(structure: Structure, chain: str) -> int:
    atoms = structure.atoms
    alpha_carbons = atoms[(atoms.chain_id == chain) & (atoms.atom_name == "CA")]
    return sum(is_amino_acid(residue.name) for residue in residues_of(alpha_carbons))


def _polymer(groups: list[Residue]) -> list[Residue]:
    """The residues of the chain proper. A ligand may be an amino acid too, but is not linked."""
    linked = {
        residue
        for a, b in pairwise(groups)
        if "C" in a.atoms and "N" in b.atoms and a.is_bonded_to(b)
        for residue in (a, b)
    }
    plain = [n for n, group in enumerate(groups) if not group.hetero and is_amino_acid(group.name)]
    inside = range(plain[0], plain[-1] + 1) if plain else range(0)
    return [
        group
        for number, group in enumerate(groups)
        if group in linked or (number in inside and is_amino_acid(group.name))
    ]


def _losses(
    structure: Structure, chain: str, groups: list[Residue], resolved: list[Residue]
) -> list[str]:
    """What the file holds beyond the chain's standard atoms."""
    kept = set(resolved)
    others = [c for c in dict.fromkeys(structure.atoms.chain_id.tolist()) if c != chain]
    unused_atoms = sum(len(r.atoms) - len(r.standard_atoms()) for r in resolved)
    alternatives = sum(residue.has_alternatives for residue in resolved)
    dropped = {
        "later models": structure.models - 1,
        "other chains": listing(other or "no id" for other in others),
        "ligands and solvent": _counted(group.name for group in groups if group not in kept),
        "hydrogens and non-standard atoms": unused_atoms,
        "alternate locations": alternatives and f"in {alternatives} of its residues",
    }
    parts = "; ".join(f"{what} ({amount})" for what, amount in dropped.items() if amount)
    modified = _counted(
        f"{r.name} as {letter_of(r.name)}" for r in resolved if r.name not in STANDARD
    )
    return [f"Dropped: {parts}."] * bool(parts) + [f"Non-standard: {modified}."] * bool(modified)


def _counted(names: Iterable[str]) -> str:
    return listing(f"{count} {name}" for name, count in Counter(names).most_common())
