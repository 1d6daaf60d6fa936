"""A chain's resolved residues, placed along the sequence that the file lists for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from biotorch_assembly.files.structures.alignment import MOST_RESIDUES
from biotorch_assembly.files.structures.force_fields import STANDARD_NAMES
from biotorch_assembly.files.structures.monomers import is_amino_acid, letter_of
from biotorch_assembly.files.structures.residues import Residue
from biotorch_assembly.files.structures.unresolved import positions_in

Sequences = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Placement:
    names: list[str]
    """The whole chain's residue names."""
    positions: list[int]
    """The place of each resolved residue among them."""


def listed_names(sequences: Sequences, resolved: Sequence[Residue]) -> list[str]:
    """The sequence of the residues' entities, under the same names as the residues have."""
    entities = dict.fromkeys(residue.entity for residue in resolved if residue.entity is not None)
    written = [name for entity in entities for name in sequences.get(entity, {}).values()]
    return _standard_names(written, resolved)


def by_listed_numbers(sequences: Sequences, resolved: Sequence[Residue]) -> Placement | None:
    """Where mmCIF's label_seq_id puts the residues, if it puts all of them in order."""
    entities = dict.fromkeys(residue.entity or "" for residue in resolved)
    listed = ((entity, number) for entity in entities for number in sequences.get(entity, {}))
    places = {key: place for place, key in enumerate(listed)}
    positions = [places.get((r.entity or "", r.listed_number), -1) for r in resolved]
    names = listed_names(sequences, resolved)
    is_in_order = all(a < b for a, b in pairwise([-1, *positions, len(names)]))
    return Placement(names, positions) if is_in_order else None


def mismatches(placement: Placement, resolved: Sequence[Residue]) -> int:
    """How many residues are of another type than the listed one. Alternatives may differ."""
    return sum(
        letter_of(placement.names[position]) != letter_of(residue.name)
        and not residue.has_alternatives
        for position, residue in zip(placement.positions, resolved, strict=True)
    )


def in_listed_sequence(sequences: Sequences, resolved: Sequence[Residue]) -> Placement | None:
    """A placement that gives every residue its listed type, if there is one."""
    numbered = by_listed_numbers(sequences, resolved)
    if numbered and not mismatches(numbered, resolved):
        return numbered
    candidates = [listed_names(sequences, resolved)]
    if all(residue.entity is None for residue in resolved):
        each = (_standard_names(list(names.values()), resolved) for names in sequences.values())
        candidates = sorted(each, key=len)
    for names in candidates:
        if len(names) <= MOST_RESIDUES and (positions := positions_in(names, resolved)):
            return Placement(names, positions)
    return None


def _standard_names(written: list[str], resolved: Sequence[Residue]) -> list[str]:
    known = {residue.written_name: residue.name for residue in resolved}
    return [
        known.get(name) or (name if is_amino_acid(name) else STANDARD_NAMES.get(name, name))
        for name in written
    ]
