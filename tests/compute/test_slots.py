import pytest
import torch

from biotorch_assembly.compute.slots import BLOCK_QUERIES, slot_attention
from tests.compute.formulas import assert_same_function, normal

BATCH, HEADS, WIDTH, SLOTS = 2, 5, 3, 7


def band(length, start):
    return (start + torch.arange(length)[:, None] + torch.arange(SLOTS)).repeat(BATCH, 1, 1)


def almost_a_band(length):
    index = band(length, -3)
    index[1, -1, 2] = 0
    return index


PATTERNS = {
    **{f"band from {n}": lambda length, n=n: band(length, n) for n in (-200, -40, -3, 0, 60)},
    "almost a band": almost_a_band,
    "unordered": lambda length: band(length, -3).flip(2),
    "repeated": lambda length: torch.zeros(BATCH, length, SLOTS, dtype=torch.long),
    "scattered": lambda length: band(length, 0) * 37 % length,
}


@pytest.mark.parametrize("length", [1, BLOCK_QUERIES, 2 * BLOCK_QUERIES + 5])
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(("keep_weights", "on_path"), [(False, False), (True, False), (True, True)])
def test_attention_is_that_over_gathered_keys(pattern, length, keep_weights, on_path):
    index = PATTERNS[pattern](length)
    mask = torch.arange(index.numel()).view(index.shape) % 4 > 0
    mask[:, 1::5] = False
    allowed = mask & (index >= 0) & (index < length)
    picked = torch.arange(BATCH)[:, None, None], index.clamp(0, length - 1)
    valid = torch.ones(BATCH, length, dtype=torch.bool)

    def joined(mixed, weights=None):
        return torch.cat([mixed, weights.transpose(1, 2)], -1) if keep_weights else mixed

    def formula(q, keys, values):
        scores = torch.einsum("bphd,bpkhd->bhpk", q, keys[picked]).exp() * allowed[:, None]
        weights = scores / scores.sum(3, keepdim=True).clamp(min=1e-100)
        return joined(torch.einsum("bhpk,bpkhd->bphd", weights, values[picked]), weights)

    def ours(*qkv):
        slots = {"index": index, "mask": mask, "valid": valid, "radius": -1}
        return joined(*slot_attention(*qkv, **slots, keep_weights=keep_weights, on_path=on_path))

    assert_same_function(ours, formula, *normal(*[(BATCH, length, HEADS, WIDTH)] * 3))
