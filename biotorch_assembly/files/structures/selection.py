"""The protein chains of a structure, their names, and the one that the user asks for."""

import shlex
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.structures.atoms import Structure
from biotorch_assembly.files.structures.grouping import residues_of
from biotorch_assembly.files.structures.monomers import is_amino_acid
from biotorch_assembly.files.structures.polymers import Polymer, polymers_of, what_parts
from biotorch_assembly.files.structures.residues import Residue

MOST_CHOICES_SHOWN = 60


@dataclass(frozen=True)
class Choice:
    name: str
    """What follows the colon in `FILE:CHAIN`."""
    chain_id: str
    resolved: Polymer
    under_id: list[Residue]
    """All residues with that chain id: ligands, solvent and other chains too."""
    siblings: dict[str, Polymer]
    """The other protein chains with that id, by name."""

    @property
    def segment(self) -> str:
        """The segment id of all its residues, or ''."""
        segment, *others = {residue.segment for residue in self.resolved}
        return "" if others else segment


def protein_chains(structure: Structure) -> list[Choice]:
    """Chains that share an id are named by their segment ids, or else as `A@1`, `A@2`."""
    choices = [choice for chain in structure.chain_ids for choice in _under_id(structure, chain)]
    segments = _own_segments(structure, choices)
    better = {choice.name: segment for segment, choice in segments.items() if choice.siblings}
    return [
        replace(
            choice,
            name=better.get(choice.name, choice.name),
            siblings={better.get(name, name): other for name, other in choice.siblings.items()},
        )
        for choice in choices
    ]


def choose(structure: Structure, wanted: str | None) -> Choice:
    """The chain of that name, the chains joined by `+` in it, or else the only protein chain."""
    if wanted in structure.chain_ids and len(own := _under_id(structure, wanted)) == 1:
        return own[0]
    choices = protein_chains(structure)
    # What is missing may well be in the part of the file that was not read.
    where, advice = "", ""
    if skipped := structure.skipped:
        where = f" {skipped.read}"
        advice = " The atoms after that are skipped. To use them, save them as a file of their own."
    if not choices:
        raise AssemblyError(f"It has no protein chain{where}.{advice or ' Name another file.'}")
    if wanted is None:
        if len(choices) == 1:
            return choices[0]
        raise _refusal(f"It has several protein chains{where}", choices, advice)
    named = _own_segments(structure, choices) | {choice.name: choice for choice in choices}
    if all(name in named for name in wanted.split("+")):
        return _joined(wanted, [named[name] for name in wanted.split("+")])
    sharing = [choice for choice in choices if choice.chain_id == wanted]
    sharing = sharing or [choice for choice in choices if wanted and choice.segment == wanted]
    if len(sharing) > 1:
        label = f"the id {wanted}" if wanted else "no id"
        raise _refusal(f"Several protein chains have {label}{where}", sharing, advice)
    if wanted in structure.chain_ids:
        raise _refusal(
            f"Chain {wanted or 'without an id'} is not a protein{where}", choices, advice
        )
    among = " among the author's ids" if structure.has_other_ids else ""
    raise _refusal(f"It has no chain {wanted!r}{among}{where}", choices, advice)


def _under_id(structure: Structure, chain_id: str) -> list[Choice]:
    residues = residues_of(structure.atoms_of(chain_id))
    polymers = polymers_of(residues, structure.sequences)
    named = {
        f"{chain_id}@{number}" if len(polymers) > 1 else chain_id: polymer
        for number, polymer in enumerate(polymers, 1)
    }
    return [
        Choice(name, chain_id, polymer, residues, {n: p for n, p in named.items() if n != name})
        for name, polymer in named.items()
    ]


def _own_segments(structure: Structure, choices: list[Choice]) -> dict[str, Choice]:
    """The segment ids that name one protein chain and would not be mistaken for a chain id."""
    uses = Counter(choice.segment for choice in choices)
    return {
        choice.segment: choice
        for choice in choices
        if uses[choice.segment] == 1
        and choice.segment not in ("", *structure.chain_ids)
        # PyMOL saves label_asym_id as the segment id, where B may well stand for chain H.
        and (choice.siblings or len(choice.segment) > 2)
    }


def _joined(name: str, parts: list[Choice]) -> Choice:
    first = parts[0]
    if any(part.chain_id != first.chain_id for part in parts):
        raise AssemblyError(f"{name} joins chains with different ids. A template is one chain.")
    resolved = [residue for part in parts for residue in part.resolved]
    if len(members := set(resolved)) < len(resolved):
        raise AssemblyError(f"{name} names a part twice. Name each once.")
    siblings = {n: polymer for n, polymer in first.siblings.items() if polymer[0] not in members}
    return replace(first, name=name, resolved=resolved, siblings=siblings)


def _refusal(problem: str, choices: list[Choice], advice: str) -> AssemblyError:
    shown = listing(map(_described, choices), MOST_CHOICES_SHOWN)
    example = shlex.quote(f"FILE:{choices[0].name}")
    message = f"{problem}.{advice} Choose from {shown}, as in {example}."
    for a, b in pairwise(choices):
        if a.chain_id == b.chain_id:
            return AssemblyError(
                f"{message} {a.name} and {b.name} are parted by "
                f"{what_parts(a.resolved[-1], b.resolved[0])}. If they are one chain, join them, "
                f"as in {shlex.quote(f'FILE:{a.name}+{b.name}')}."
            )
    return AssemblyError(message)


def _described(choice: Choice) -> str:
    count = sum(is_amino_acid(residue.name) for residue in choice.resolved)
    span = f", {choice.resolved[0]} to {choice.resolved[-1]}" if choice.siblings else ""
    return f"{choice.name or 'no id'} ({count} resolved{span})"
