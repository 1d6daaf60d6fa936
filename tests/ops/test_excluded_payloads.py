"""What a mask or an index excludes has no effect at all, whatever it holds."""

import math

import pytest
import torch
from hypothesis import strategies as st

from tests.ops.agreement import TOLERANCES, assert_agree, each_dtype
from tests.ops.calls import evaluate, random_call
from tests.ops.exclusion import filled, included
from tests.ops.modes import each_mode
from tests.ops.strategies import calls, for_each_op

POISONS = [math.nan, math.inf, -math.inf, 1e38]


def assert_no_trace(call, poison, dtype):
    call, kept = call.to(dtype), included(call)
    poisoned = evaluate(filled(call, poison))
    assert_agree(poisoned, evaluate(filled(call, 0)), dtype, exactly=True)
    for key, gradient in poisoned.items():
        if isinstance(key, tuple) and key[1] in kept:
            assert not gradient[~kept[key[1]]].any(), key


@each_dtype
@pytest.mark.parametrize("poison", POISONS)
@each_mode()
def test_poison_leaves_no_trace(mode, poison, dtype):
    call = random_call(mode)
    assert all(kept.any() and not kept.all() for kept in included(call).values())
    assert_no_trace(call, poison, dtype)


@for_each_op()
def test_poison_leaves_no_trace_at_any_size(op, data):
    poison, dtype = (data.draw(st.sampled_from(list(x))) for x in (POISONS, TOLERANCES))
    assert_no_trace(data.draw(calls(op)), poison, dtype)


@each_dtype
@each_mode()
def test_with_nothing_included_every_result_and_gradient_is_zero(mode, dtype):
    call = random_call(mode, "empty").to(dtype)
    call = call.mapped(
        lambda x: torch.full_like(x, math.nan), call.signature.held_by("activations")
    )
    assert [key for key, tensor in evaluate(call).items() if tensor.any()] == []
