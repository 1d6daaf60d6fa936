import pytest
import torch

from biotorch_assembly.compute.slots import BLOCK_QUERIES, Slots
from tests.compute.formulas import assert_same_function, normal

HEADS, WIDTH, SLOTS, KEYS = 2, 3, 7, 400


def window(queries):
    """The last keys, where the span of a short final block would run past the end."""
    return (torch.arange(KEYS - queries, KEYS)[:, None] + torch.arange(SLOTS) - 3).clamp(
        max=KEYS - 1
    )


def scattered(queries):
    return torch.randint(KEYS, (queries, SLOTS), generator=torch.Generator().manual_seed(0))


def repeated(queries):
    return torch.full((queries, SLOTS), 5)


@pytest.mark.parametrize("queries", [1, BLOCK_QUERIES, 2 * BLOCK_QUERIES + 5])
@pytest.mark.parametrize(
    ("pattern", "dense"), [(window, True), (repeated, True), (scattered, False)]
)
def test_products_are_those_of_gathered_keys(pattern, dense, queries):
    index = pattern(queries)
    slots = Slots(index, KEYS)
    assert (slots.columns is not None) == dense
    q, table, weights = normal(
        (HEADS, queries, WIDTH), (HEADS, KEYS, WIDTH), (HEADS, queries, SLOTS)
    )
    assert_same_function(slots.dot, lambda q, k: (q[:, :, None] * k[:, index]).sum(3), q, table)
    assert_same_function(
        slots.mix, lambda w, v: (w[..., None] * v[:, index]).sum(2), weights, table
    )
    assert torch.equal(index, pattern(queries))
