import pytest
import torch

from biotorch_assembly.compute.slots import BLOCK_QUERIES, slot_attention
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
@pytest.mark.parametrize("pattern", [window, repeated, scattered])
@pytest.mark.parametrize("keep_weights", [False, True])
def test_attention_is_that_over_gathered_keys(pattern, queries, keep_weights):
    index = pattern(queries)
    allowed = (torch.arange(queries)[:, None] + torch.arange(SLOTS)) % 3 > 0
    allowed[1::5] = False

    def formula(q, keys, values):
        scores = (q[:, :, None] * keys[:, index]).sum(3).exp() * allowed
        weights = scores / scores.sum(2, keepdim=True).clamp(min=1e-100)
        mixed = (weights[..., None] * values[:, index]).sum(2)
        return torch.cat([mixed, weights], -1) if keep_weights else mixed

    def ours(*tensors):
        with torch.set_grad_enabled(tensors[0].requires_grad):
            mixed, weights = slot_attention(*tensors, index.clone(), allowed, keep_weights)
        return torch.cat([mixed, weights], -1) if keep_weights else mixed

    tables = [(HEADS, KEYS, WIDTH)] * 2
    assert_same_function(ours, formula, *normal((HEADS, queries, WIDTH), *tables))
