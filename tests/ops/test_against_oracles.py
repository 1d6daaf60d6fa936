"""Whole results and gradients against the oracles, and against finite differences."""

import inspect

import pytest
import torch

from biotorch_assembly.compute import tiling
from tests.ops.agreement import assert_matches_oracle, each_dtype
from tests.ops.calls import SIZES, Call, cotangent, evaluate, random_call, reference
from tests.ops.modes import BUILT_IN, each_mode, first_mode
from tests.ops.oracles import ORACLES
from tests.ops.strategies import calls, for_each_op


def test_every_built_in_op_has_an_oracle():
    assert BUILT_IN.keys() == ORACLES.keys()


@pytest.mark.parametrize("name", BUILT_IN)
def test_options_and_defaults_are_those_of_the_oracle(name):
    _, *options = inspect.signature(ORACLES[name]).parameters.values()
    defaults = vars(BUILT_IN[name].options_model())
    assert list(defaults.items()) == [(option.name, option.default) for option in options]
    assert all(defaults[option] != value for option, value in first_mode(name).numbers.items())


@each_dtype
@pytest.mark.parametrize("masks", ["ragged", "full"])
@each_mode()
def test_results_and_gradients(mode, masks, dtype):
    call, expected = reference(mode, masks)
    assert_matches_oracle(evaluate(call.to(dtype)), expected, dtype)


@each_mode(lambda mode: mode.numeric_options)
def test_results_with_default_numbers(mode):
    call = random_call(mode, numbers={})
    assert_matches_oracle(call.results(), call.oracle())


@each_dtype
@each_mode(lambda mode: mode.op.with_extras)
def test_asking_for_extras_changes_no_output(mode, dtype):
    call, expected = reference(mode)
    assert_matches_oracle(evaluate(call.to(dtype), Call.with_extras), expected, dtype)


@for_each_op()
def test_any_sizes_masks_and_options(op, data):
    call = data.draw(calls(op))
    assert_matches_oracle(evaluate(call), evaluate(call, Call.oracle))


@each_mode()
def test_gradcheck(mode):
    call = random_call(mode)
    call = call.tracking(call.floats)

    def results(*floats):
        found = call.with_tensors(**dict(zip(call.floats, floats, strict=True))).results()
        return tuple(result for result in found.values() if result.is_floating_point())

    leaves = [call.tensors[name] for name in call.floats]
    assert torch.autograd.gradcheck(results, leaves, fast_mode=True)


@pytest.mark.parametrize("masks", ["ragged", "full", "empty"])
@each_mode()
def test_no_gradient_is_none(mode, masks):
    call = random_call(mode, masks)
    call = call.tracking(call.floats)
    results = call.results()
    outputs = [results[name] for name in call.signature.outputs if results[name].requires_grad]
    torch.autograd.backward(outputs, [cotangent(output) for output in outputs])
    assert [name for name in call.floats if call.tensors[name].grad is None] == []


@pytest.mark.parametrize("sequences", [3, 14])
@each_mode(lambda mode: mode.op.name == "outer_product_mean")
def test_either_order_of_the_outer_product_and_its_projection(mode, sequences, monkeypatch):
    sizes = SIZES | {"S": sequences, "F": 4, "C": 2}
    call = random_call(mode, "trailing", sizes)
    expected = evaluate(call, Call.oracle)
    assert_matches_oracle(evaluate(call), expected)
    monkeypatch.setattr(tiling, "positions_per_tile", lambda *_: 2)
    assert_matches_oracle(evaluate(call), expected)


def test_the_sequence_key_bias_gets_a_gradient_of_zeros():
    call = random_call(first_mode("sequence_weighted_msa_attention")).tracking(["b_sequence_k"])
    call.public().sum().backward()
    bias = call.tensors["b_sequence_k"]
    assert torch.equal(bias.grad, torch.zeros_like(bias))


@pytest.mark.parametrize("absent", [["msa_mask"], ["pair_mask"], ["msa_mask", "pair_mask"]])
def test_an_optional_mask_that_is_left_out_is_all_true(absent):
    call = random_call(first_mode("sequence_weighted_msa_attention"))
    masks = {name: x for name, x in call.dictionaries()["masks"].items() if name not in absent}
    expected = call.mapped(torch.ones_like, absent).oracle()["update"]
    torch.testing.assert_close(call.public(masks=masks), expected)
