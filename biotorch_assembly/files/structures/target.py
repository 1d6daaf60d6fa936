"""A query with its templates, as the per-residue tensors that the ops read."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor

from biotorch_assembly.errors import listing, prefixed
from biotorch_assembly.files.structures.alignment import Alignment, align, require_alignable
from biotorch_assembly.files.structures.chains import Chain, read_chain
from biotorch_assembly.files.structures.fasta import read_query
from biotorch_assembly.files.structures.formats import read_structure
from biotorch_assembly.files.structures.monomers import letter_of
from biotorch_assembly.files.structures.residues import Residue
from biotorch_assembly.ops.residues import AMINO_ACIDS, GAP, QUERY_TYPES, TEMPLATE_TYPES, UNKNOWN

DOUBTFUL_CHANCE_HITS = 1e-3


@dataclass(frozen=True)
class Template:
    """A chain aligned to the query."""

    name: str
    query: str
    chain: Chain
    alignment: Alignment

    @property
    def partners(self) -> dict[int, Residue]:
        return {i: self.chain.residues[j] for i, j in self.alignment.partners.items()}

    @property
    def covered(self) -> dict[int, Residue]:
        """The partners that give features."""
        return {i: residue for i, residue in self.partners.items() if residue.has_backbone}

    @property
    def identity(self) -> float:
        same = [self.query[i] == letter_of(r.name) != UNKNOWN for i, r in self.covered.items()]
        return sum(same) / max(len(same), 1)

    @property
    def coverage(self) -> float:
        return len(self.covered) / len(self.query)

    def tensors(self) -> dict[str, Tensor]:
        positions, present = map(torch.from_numpy, self.chain.atom_table())
        # A query position without a partner takes one more row: a gap, without atoms.
        rows = [self.alignment.partners.get(i, len(present)) for i in range(len(self.query))]
        return {
            "template_aatype": _numbers(self.chain.sequence + GAP, TEMPLATE_TYPES)[rows],
            "template_all_atom_positions": torch.cat([positions, torch.zeros_like(positions[:1])])[
                rows
            ],
            "template_all_atom_mask": torch.cat([present, torch.zeros_like(present[:1])])[rows],
            "template_mask": torch.tensor(bool(self.covered)),
        }

    def notes(self) -> list[str]:
        partners, covered = self.partners, self.covered
        lacking = {
            "no partner": set(range(len(self.query))) - partners.keys(),
            "a partner that is unresolved or lacks N, CA or C": partners.keys() - covered.keys(),
            "a partner without CB": {
                i for i, r in covered.items() if "CB" not in r.atoms and letter_of(r.name) != "G"
            },
        }
        notes = [
            f"Query positions with {what}: {_spans(at)}." for what, at in lacking.items() if at
        ]
        if unused := len(self.chain.residues) - len(partners):
            notes.append(f"Left unaligned: {unused} of its {len(self.chain.residues)} residues.")
        if not covered:
            notes.insert(0, "Warning: it covers no residue, so template_mask switches it off.")
        elif (chance := self.alignment.chance_hits) > DOUBTFUL_CHANCE_HITS:
            notes.insert(0, f"Warning: unrelated sequences can align this well (E = {chance:.2g}).")
        return notes + self.chain.notes


@dataclass(frozen=True)
class Target:
    letters: str
    """The query as written."""
    templates: list[Template]

    def tensors(self) -> dict[str, Tensor]:
        each = [template.tensors() for template in self.templates]
        tensors = {name: torch.stack([one[name] for one in each]) for name in each[0]}
        tensors["aatype"] = _numbers(_standard(self.letters), QUERY_TYPES)
        return {name: tensor[None] for name, tensor in tensors.items()}

    def names(self) -> dict[str, list[str]]:
        return {
            "residues": [f"{letter}{number}" for number, letter in enumerate(self.letters, 1)],
            "templates": [template.name for template in self.templates],
        }

    def notes(self) -> list[str]:
        unknown = [i for i, letter in enumerate(self.letters) if letter not in AMINO_ACIDS]
        notes = [f"Read as unknown: query positions {_spans(unknown)}."] if unknown else []
        if re.fullmatch("[ACGTUN]{20,}", self.letters):
            notes.append("Warning: the query looks like DNA or RNA, but is read as a protein.")
        return notes


def read_target(fasta: Path, chains: Sequence[tuple[Path, str | None]]) -> Target:
    """Align each file's named chain, or its only protein chain, to the query."""
    letters = read_query(fasta)
    require_alignable(len(letters), str(fasta))
    query, read = _standard(letters), lru_cache(maxsize=1)(read_structure)
    names, templates = [], []
    for file, wanted in chains:
        structure = read(file)
        with prefixed(str(file)):
            chain = read_chain(structure, wanted)
        stem = Path(re.sub(r"(?i)\.gz$", "", file.name)).stem
        names.append(name := f"{stem}:{chain.id}" if chain.id else stem)
        name += f"#{names.count(name)}" if names.count(name) > 1 else ""
        templates.append(Template(name, query, chain, align(query, chain.sequence)))
    return Target(letters, templates)


def _standard(letters: str) -> str:
    return re.sub(f"[^{AMINO_ACIDS}]", UNKNOWN, letters)


def _numbers(letters: str, types: str) -> Tensor:
    return torch.tensor([types.index(letter) for letter in letters])


def _spans(positions: Iterable[int]) -> str:
    """Such as `1-4, 9`, counting from 1."""
    runs = groupby(enumerate(sorted(positions)), key=lambda pair: pair[1] - pair[0])
    spans = ([position + 1 for _, position in run] for _, run in runs)
    return listing((f"{s[0]}-{s[-1]}" if s[1:] else str(s[0]) for s in spans), most=12)
