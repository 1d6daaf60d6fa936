"""Which residue of a template stands for each residue of the query."""

import math
from typing import Any, NamedTuple

from biotite.sequence import ProteinSequence
from biotite.sequence.align import SubstitutionMatrix, align_optimal

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.residues import UNKNOWN

# The aligner's tables grow with the product of the lengths.
MOST_RESIDUES = 10_000
# BLAST's defaults for proteins: BLOSUM62, a gap of k costs 11 + k, and their statistics.
FIRST_GAP, FURTHER_GAP = -12, -1
KARLIN_LAMBDA, KARLIN_K = 0.267, 0.041


class Alignment(NamedTuple):
    partners: dict[int, int]
    """The template's position for each query position that has one."""
    chance_hits: float
    """How many alignments this good two unrelated sequences would have: the E-value."""


def require_alignable(length: int, subject: str) -> None:
    if length > MOST_RESIDUES:
        raise AssemblyError(
            f"{subject} has {length} residues, and the limit is {MOST_RESIDUES}. "
            "Cut it down to the domains of interest."
        )


def align(query: str, template: str) -> Alignment:
    """The best local alignment, so that unrelated tags and domains on either side stay out."""
    best, *_ = align_optimal(
        ProteinSequence(query),
        ProteinSequence(template),
        _scores(),
        gap_penalty=(FIRST_GAP, FURTHER_GAP),
        local=True,
        max_number=1,
    )
    partners = {i: j for i, j in best.trace.tolist() if i >= 0 and j >= 0}
    assert best.score is not None
    chance = KARLIN_K * math.exp(-KARLIN_LAMBDA * best.score)
    return Alignment(partners, chance * len(query) * len(template))


def _scores() -> SubstitutionMatrix:
    """BLOSUM62 with unknown residues free, so that a missing loop cuts off no short end."""
    blosum = SubstitutionMatrix.std_protein_matrix()
    alphabet = blosum.get_alphabet1()
    scores: Any = blosum.score_matrix().copy()
    scores[alphabet.encode(UNKNOWN)] = scores[:, alphabet.encode(UNKNOWN)] = 0
    return SubstitutionMatrix(alphabet, alphabet, scores)
