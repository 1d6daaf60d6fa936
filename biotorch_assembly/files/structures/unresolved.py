"""Where a chain's unresolved residues lie, in a file that does not number its sequence."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from biotorch_assembly.files.structures.monomers import letter_of
from biotorch_assembly.files.structures.residues import Residue

# A longer jump in the numbers more likely marks a fused protein than a missing loop.
LONGEST_GUESSED_LOOP = 50
# What it costs to contradict the numbers at a break in the chain, and to part bonded residues.
MISCOUNT_COST, PARTING_COST = 1, 100


def positions_in(names: Sequence[str], resolved: Sequence[Residue]) -> list[int] | None:
    """The places in a deposited sequence that best fit bonds and numbers; None if none do."""
    letters = np.array([letter_of(name) for name in names])
    remaining = iter(letters.tolist())
    if not all(letter_of(residue.name) in remaining for residue in resolved):
        return None
    costs = [np.where(letters == letter_of(residue.name), 0, np.inf) for residue in resolved]
    steps = [
        (1, PARTING_COST) if a.is_bonded_to(b) else (max(b.number - a.number, 1), MISCOUNT_COST)
        for a, b in pairwise(resolved)
    ]
    # costs[k][p] becomes the least cost of placing residues 0..k with the last at p.
    for (before, cost), (step, other_step_cost) in zip(pairwise(costs), steps, strict=True):
        arrival = np.append(np.inf, np.minimum.accumulate(before)[:-1] + other_step_cost)
        arrival[step:] = np.minimum(arrival[step:], before[:-step])
        cost += arrival
    positions = [int(costs[-1].argmin())]
    for before, (step, other_step_cost) in zip(costs[-2::-1], steps[::-1], strict=True):
        earlier = np.arange(positions[-1])
        arrival = before[earlier] + other_step_cost * (earlier != positions[-1] - step)
        positions.append(int(arrival.argmin()))
    return positions[::-1]


def positions_by_number(resolved: Sequence[Residue]) -> list[int]:
    """Consecutive places, with room for the residues whose numbers a break in the chain skips."""
    positions = [0]
    for a, b in pairwise(resolved):
        skipped = b.number - a.number - 1
        is_loop = 0 < skipped <= LONGEST_GUESSED_LOOP and not a.is_bonded_to(b)
        positions.append(positions[-1] + 1 + (skipped if is_loop else 0))
    return positions
