"""Which of the residues under one chain id are protein, and how many chains they form."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise

from biotorch_assembly.files.structures.force_fields import STANDARD_NAMES
from biotorch_assembly.files.structures.listed import (
    Sequences,
    by_listed_numbers,
    in_listed_sequence,
    listed_names,
)
from biotorch_assembly.files.structures.monomers import STANDARD, is_amino_acid
from biotorch_assembly.files.structures.residues import Residue
from biotorch_assembly.files.structures.unresolved import LONGEST_GUESSED_LOOP

Polymer = list[Residue]
# Past TER and a longer jump in the numbers, one amino acid is more likely a ligand than an end.
LONGEST_GAP_TO_LONE_END = 10


def polymers_of(residues: Sequence[Residue], sequences: Sequences) -> list[Polymer]:
    """The protein chains, without ligands and solvent."""
    stretches = _bonded_stretches(_possible_members(residues, sequences))
    stretches = _without_ligands_at_ends(stretches, sequences)
    chains = [_without_ligands_at_ends(chain, sequences) for chain in _parted(stretches, sequences)]
    polymers = [polymer for chain in chains if _is_protein(polymer := _joined(chain), sequences)]
    # Beside a chain of ATOM records, a HETATM peptide under the same id is its ligand.
    return [polymer for polymer in polymers if not _is_hetero(polymer)] or polymers


def what_parts(before: Residue, after: Residue) -> str:
    """What the file shows between two residues that were put in different chains."""
    if before.segment != after.segment:
        return "their segment ids"
    if before.section != after.section:
        return "a TER line" if isinstance(before.section, int) else "their label_asym_id"
    if before.entity != after.entity:
        return "their label_entity_id"
    if "OXT" in before.atoms:
        return f"the terminal oxygen of {before}"
    return "a break at which the numbers start again"


def _possible_members(residues: Sequence[Residue], sequences: Sequences) -> list[Residue]:
    """Amino acids, whatever has a peptide bond, such as a cap, and whatever mmCIF lists."""
    with_ends = [residue for residue in residues if residue.atoms.keys() & {"N", "C"}]
    bonds = [
        (a, b)
        for a, b in pairwise(with_ends)
        if "C" in a.atoms and "N" in b.atoms and a.is_bonded_to(b)
    ]
    followed, preceded = {a for a, _ in bonds}, {b for _, b in bonds}
    has_listing = any(residue.entity in sequences for residue in residues)

    def is_possible(residue: Residue) -> bool:
        if _is_listed(residue, sequences):
            return True
        if has_listing and not residue.listed_number and residue.entity not in sequences:
            # mmCIF calls it a ligand, which may be bonded to an end of the chain.
            return residue in followed and residue in preceded
        return residue in followed or residue in preceded or _is_amino_acid(residue)

    return list(filter(is_possible, residues))


def _is_amino_acid(residue: Residue) -> bool:
    if is_amino_acid(residue.name):
        return True
    return not residue.hetero and (residue.has_backbone or residue.name in STANDARD_NAMES)


def _is_listed(residue: Residue, sequences: Sequences) -> bool:
    """Whether mmCIF has this very residue in the sequence of its entity."""
    names = sequences.get(residue.entity or "", {})
    return names.get(residue.listed_number) == residue.written_name


def _bonded_stretches(residues: Sequence[Residue]) -> list[Polymer]:
    stretches: list[Polymer] = []
    for residue in residues:
        if not stretches or not stretches[-1][-1].is_bonded_to(residue):
            stretches.append([])
        stretches[-1].append(residue)
    return stretches


def _without_ligands_at_ends(stretches: list[Polymer], sequences: Sequences) -> list[Polymer]:
    """A ligand may be an amino acid too, and is written before or after the chain."""
    residues = _joined(stretches)
    modified = {"MSE", *listed_names(sequences, residues)} - STANDARD.keys()
    has_atom_records = not _is_hetero(residues)

    def is_ligand(stretch: Polymer, before: Residue, after: Residue) -> bool:
        if any(_is_listed(residue, sequences) for residue in stretch):
            return False
        skipped = after.number - before.number - 1
        is_far = not -1 <= skipped <= LONGEST_GUESSED_LOOP
        is_whole = len(stretch) == 1 and "OXT" in stretch[0].atoms
        is_marked = before.section != after.section
        if has_atom_records and _is_hetero(stretch):
            is_modified = all(residue.name in modified for residue in stretch)
            if len(stretch) == 1:
                return is_far or is_whole or _ends(before, after) or not is_modified
            return (is_far or is_marked or _ends(before, after)) and not is_modified
        if _ends(before, after) or (is_marked and (is_whole or skipped > LONGEST_GAP_TO_LONE_END)):
            return True
        is_free = is_far or (is_whole and not before.reaches(after, missing=0))
        return is_free and not in_listed_sequence(sequences, residues)

    certain = [
        number
        for number, stretch in enumerate(stretches)
        if len(stretch) > 1 and not (has_atom_records and _is_hetero(stretch))
    ]
    if not certain:
        return stretches
    first, last = certain[0], certain[-1]
    while first > 0:
        if is_ligand(stretches[first - 1], stretches[first - 1][-1], stretches[first][0]):
            break
        first -= 1
    while last + 1 < len(stretches):
        if is_ligand(stretches[last + 1], stretches[last][-1], stretches[last + 1][0]):
            break
        last += 1
    return stretches[first : last + 1]


def _parted(stretches: list[Polymer], sequences: Sequences) -> list[list[Polymer]]:
    """A break parts two chains if the file hints at an end there and a gap does not explain it."""
    chains: list[list[Polymer]] = []
    for _, group in groupby(stretches, lambda stretch: sequences.get(stretch[0].entity or "")):
        own = list(group)
        residues = _joined(own)
        placement = in_listed_sequence(sequences, residues) if own[1:] else None
        positions = dict(zip(residues, placement.positions, strict=True)) if placement else {}
        chains.append([own[0]])
        for index in range(1, len(own)):
            before, after = own[index - 1][-1], own[index][0]
            missing = positions[after] - positions[before] - 1 if positions else 0
            if not _is_gap(before, after, missing) and (
                _ends(before, after) or _starts_again(chains[-1], islice(own, index, None))
            ):
                chains.append([])
            chains[-1].append(own[index])
    return chains


def _starts_again(chain: list[Polymer], later: Iterator[Polymer]) -> bool:
    """Whether the numbers fall and then repeat. After a fused domain they fall but are new."""
    rising = list(next(later))
    if rising[0].number > chain[-1][-1].number:
        return False
    for stretch in later:
        if stretch[0].number <= rising[-1].number:
            break
        rising += stretch
    return not _numbers(rising).isdisjoint(_numbers(_joined(chain)))


def _ends(before: Residue, after: Residue) -> bool:
    if before.segment != after.segment or "OXT" in before.atoms:
        return True
    # Many programs write TER at every gap.
    skipped = after.number - before.number - 1
    is_loop = skipped <= LONGEST_GUESSED_LOOP and _is_gap(before, after, skipped)
    return before.section != after.section and not is_loop


def _is_gap(before: Residue, after: Residue, missing: int) -> bool:
    return missing > 0 and before.reaches(after, missing)


def _is_protein(polymer: Polymer, sequences: Sequences) -> bool:
    """One amino acid is a ligand, unless it is all that is resolved of a listed protein."""
    if placement := polymer and by_listed_numbers(sequences, polymer):
        names = placement.names
        return 2 * sum(map(is_amino_acid, names)) >= len(names) > 1
    amino_acids = [residue for residue in polymer if is_amino_acid(residue.name)]
    if len(amino_acids) == 1 and not amino_acids[0].hetero:
        return len(polymer) > 1 or amino_acids[0].name in listed_names(sequences, polymer)
    return len(amino_acids) > 1 and (not _is_hetero(polymer) or _has_bond(polymer))


def _has_bond(polymer: Polymer) -> bool:
    return any(a.is_bonded_to(b) for a, b in pairwise(polymer))


def _is_hetero(residues: Polymer) -> bool:
    return all(residue.hetero for residue in residues)


def _numbers(residues: Polymer) -> set[tuple[int, str]]:
    """Without the 0 that stands for an unreadable number."""
    return {(residue.number, residue.insertion) for residue in residues if residue.number}


def _joined(stretches: list[Polymer]) -> Polymer:
    return [residue for stretch in stretches for residue in stretch]
