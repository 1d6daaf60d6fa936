from functools import partial

import pytest
import torch

from biotorch_assembly.compute.bands import band_attention, band_start
from biotorch_assembly.compute.slots import BLOCK_QUERIES, slot_attention
from tests.compute.formulas import assert_same_function, normal

BATCH, HEADS, WIDTH, SLOTS, KEYS = 2, 5, 3, 7, 400
QUERIES = [1, BLOCK_QUERIES, 2 * BLOCK_QUERIES + 5]


def band(queries, start):
    return (start + torch.arange(queries)[:, None] + torch.arange(SLOTS)).repeat(BATCH, 1, 1)


def window(queries):
    """The last keys, where the span of a short final block would run past the end."""
    return band(queries, KEYS - queries - 3).clamp(max=KEYS - 1)


def scattered(queries):
    return torch.randint(KEYS, (BATCH, queries, SLOTS), generator=torch.Generator().manual_seed(0))


def repeated(queries):
    return torch.full((BATCH, queries, SLOTS), 5)


def assert_attends(attend, index, keep_weights):
    allowed = (
        (torch.arange(index.numel()).view(index.shape) % 4 > 0) & (index >= 0) & (index < KEYS)
    )
    allowed[:, 1::5] = False
    picked = torch.arange(BATCH)[:, None, None], index.clamp(0, KEYS - 1)

    def joined(mixed, weights):
        return torch.cat([mixed, weights.transpose(1, 2)], -1) if keep_weights else mixed

    def formula(q, keys, values):
        scores = torch.einsum("bphd,bpkhd->bhpk", q, keys[picked]).exp() * allowed[:, None]
        weights = scores / scores.sum(3, keepdim=True).clamp(min=1e-100)
        return joined(torch.einsum("bhpk,bpkhd->bphd", weights, values[picked]), weights)

    def ours(*tensors):
        with torch.set_grad_enabled(tensors[0].requires_grad):
            return joined(*attend(*tensors, allowed=allowed, keep_weights=keep_weights))

    tables = [(BATCH, KEYS, HEADS, WIDTH)] * 2
    assert_same_function(ours, formula, *normal((*index.shape[:2], HEADS, WIDTH), *tables))


@pytest.mark.parametrize("queries", QUERIES)
@pytest.mark.parametrize("pattern", [window, repeated, scattered])
@pytest.mark.parametrize("keep_weights", [False, True])
def test_attention_is_that_over_gathered_keys(pattern, queries, keep_weights):
    assert_attends(partial(slot_attention, index=pattern(queries)), pattern(queries), keep_weights)


@pytest.mark.parametrize("queries", QUERIES)
@pytest.mark.parametrize("start", [-200, -40, -3, 0, 100, KEYS - 9])
@pytest.mark.parametrize("keep_weights", [False, True])
def test_a_band_may_reach_past_either_end_of_the_keys(start, queries, keep_weights):
    assert_attends(partial(band_attention, start=start), band(queries, start), keep_weights)


def test_only_used_slots_decide_whether_an_index_is_a_band():
    index, used = band(9, -3), torch.ones(BATCH, 9, SLOTS, dtype=torch.bool)
    assert band_start(index, used, KEYS) == -3
    index[1, 8, 2] = 0
    assert band_start(index, used, KEYS) is None
    used[1, 8, 2] = False
    assert band_start(index, used, KEYS) == -3
