"""Results depend neither on the size of the tiles nor on which tensors autograd tracks."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import strategies as st

from biotorch_assembly.compute import tiling
from tests.ops.agreement import assert_agree, assert_matches_oracle, with_gradients_of
from tests.ops.calls import evaluate, reference
from tests.ops.modes import each_mode
from tests.ops.strategies import for_each_op, strided_calls


def tiles_of(positions):
    return patch.object(tiling, "positions_per_tile", lambda *_: positions)


# With 2 items of 5 residues, these cut a row into 2+2+1, an item into 2+2+1 rows, and the batch.
@pytest.mark.parametrize("positions", [2, 12, 30])
@each_mode()
def test_tiles_that_do_not_divide_their_axis(mode, positions):
    call, expected = reference(mode)
    with tiles_of(positions):
        assert_matches_oracle(evaluate(call), expected)
        with torch.inference_mode():
            assert_matches_oracle(call.results(), with_gradients_of([], expected))


@each_mode()
def test_each_tensor_as_the_only_one_that_requires_grad(mode):
    call, expected = reference(mode)
    for name in call.floats:
        assert_agree(evaluate(call, tracked=[name]), with_gradients_of([name], expected))


@for_each_op()
def test_any_tile_size_with_any_tensors_tracked(op, data):
    call = data.draw(strided_calls(op))
    tracked = data.draw(st.lists(st.sampled_from(call.floats), unique=True))
    whole = evaluate(call, tracked=tracked)
    with tiles_of(data.draw(st.integers(1, 9))):
        assert_agree(evaluate(call, tracked=tracked), whole)
