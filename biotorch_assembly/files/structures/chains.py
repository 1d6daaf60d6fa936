"""One protein chain of a structure, along its whole sequence."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.structures.alignment import require_alignable
from biotorch_assembly.files.structures.atoms import Structure
from biotorch_assembly.files.structures.listed import (
    Placement,
    by_listed_numbers,
    in_listed_sequence,
    listed_names,
    mismatches,
)
from biotorch_assembly.files.structures.monomers import STANDARD, letter_of
from biotorch_assembly.files.structures.polymers import what_parts
from biotorch_assembly.files.structures.residues import Residue
from biotorch_assembly.files.structures.selection import Choice, choose
from biotorch_assembly.files.structures.unresolved import positions_by_number
from biotorch_assembly.ops.residues import ATOM_NAMES

# Up to this share, residues that differ from the listed ones are mutations and not a wrong number.
MOST_MUTATED = 0.2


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


def read_chain(structure: Structure, wanted: str | None) -> Chain:
    """The chain named `wanted`, or else the only protein chain."""
    choice = choose(structure, wanted)
    resolved = choice.resolved
    for residue in resolved:
        if residue.faults:
            raise AssemblyError(f"{residue.faults[0]} Mend or remove that atom.")
    listed = listed_names(structure.sequences, resolved)
    require_alignable(max(len(listed), len(resolved)), f"Chain {choice.name}".strip())
    placement, notes = _placement(structure, resolved)
    placed = dict(zip(placement.positions, resolved, strict=True))
    residues = [placed.get(place) or Residue(name) for place, name in enumerate(placement.names)]
    return Chain(choice.name, residues, [*notes, *_breaks(placed), *_losses(structure, choice)])


def _placement(structure: Structure, resolved: list[Residue]) -> tuple[Placement, list[str]]:
    """Where the resolved residues lie in the whole chain, with a note on what was not believed."""
    sequences, contradiction = structure.sequences, "The listed sequence contradicts the atoms"
    listed, numbered = listed_names(sequences, resolved), by_listed_numbers(sequences, resolved)
    if placement := in_listed_sequence(sequences, resolved):
        if listed and placement != numbered and any(r.listed_number for r in resolved):
            return placement, [f"{contradiction} at their label_seq_id, so that is ignored."]
        return placement, []
    if numbered:
        differing = mismatches(numbered, resolved)
        if differing <= max(1, MOST_MUTATED * len(resolved)):
            return numbered, [f"{contradiction} in {differing} of its residues. The atoms count."]
    positions = positions_by_number(resolved)
    placement = Placement(["UNK"] * (positions[-1] + 1), positions)
    return placement, [f"{contradiction}, so it is ignored."] if listed else []


def _breaks(placed: dict[int, Residue]) -> list[str]:
    """The places where the chain might as well be two."""
    too_wide, marked = [], []
    for (first, a), (second, b) in pairwise(placed.items()):
        if a.is_bonded_to(b):
            continue
        if not a.reaches(b, missing=second - first - 1):
            too_wide.append(f"{a} and {b} ({a.distance_to(b):.1f} Å)")
        elif (a.section, a.segment) != (b.section, b.segment):
            marked.append(f"{a} and {b} ({what_parts(a, b)})")
    notes = {
        "Warning: read as one chain, though no known gap spans the break between": too_wide,
        "Read as one chain with a gap, though the file parts": marked,
    }
    return [f"{what} {listing(places)}." for what, places in notes.items() if places]


def _losses(structure: Structure, choice: Choice) -> list[str]:
    """What the file holds beyond the chain's standard atoms."""
    resolved = choice.resolved
    protein = set(resolved).union(*choice.siblings.values())
    others = [other or "no id" for other in structure.chain_ids if other != choice.chain_id]
    unused_atoms = sum(len(r.atoms) - len(r.standard_atoms()) for r in resolved)
    alternatives = sum(residue.has_alternatives for residue in resolved)
    dropped = {
        "other chains": listing([*choice.siblings, *others]),
        "ligands and solvent": _counted(r.name for r in choice.under_id if r not in protein),
        "hydrogens and non-standard atoms": unused_atoms,
        "alternate locations": alternatives and f"in {alternatives} of its residues",
    }
    losses = [structure.skipped.dropped] if structure.skipped else []
    losses += [f"{what} ({amount})" for what, amount in dropped.items() if amount]
    notes = {
        "Dropped": "; ".join(losses),
        "Non-standard": _counted(
            f"{r.name} as {letter_of(r.name)}" for r in resolved if r.name not in STANDARD
        ),
    }
    return [f"{what}: {parts}." for what, parts in notes.items() if parts]


def _counted(names: Iterable[str]) -> str:
    return listing(f"{count} {name}" for name, count in Counter(names).most_common())
