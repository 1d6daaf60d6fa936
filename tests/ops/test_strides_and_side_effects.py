"""An op reads any layout, changes nothing that it is given and returns memory of its own."""

import pytest
import torch
from hypothesis import strategies as st

from tests.ops.agreement import assert_agree
from tests.ops.calls import cotangent, evaluate, random_call, reference
from tests.ops.modes import each_mode
from tests.ops.strategies import for_each_op, strided_calls

# Autograd keeps the output of a softmax, so as in torch an edited one cannot be differentiated.
SOFTMAX_RESULTS = {"attention", "sequence_weights", "weights"}


def described(dictionaries):
    return [
        (argument, name, id(x), x.tolist(), x.stride(), x.requires_grad, x._version)
        for argument, held in dictionaries.items()
        for name, x in held.items()
    ]


@for_each_op()
def test_any_strides_give_the_result_of_a_contiguous_copy(op, data):
    call = data.draw(strided_calls(op))
    assert_agree(evaluate(call), evaluate(call.mapped(torch.Tensor.contiguous)))


@for_each_op()
def test_arguments_and_random_state_stay_as_they_were(op, data):
    call = data.draw(strided_calls(op))
    call = call.tracking(data.draw(st.lists(st.sampled_from(call.floats), unique=True)))
    dictionaries = call.dictionaries()
    before, random_state = described(dictionaries), torch.get_rng_state()
    call.public(**dictionaries)
    call.with_extras()
    assert described(dictionaries) == before
    assert torch.equal(torch.get_rng_state(), random_state)


@for_each_op()
def test_results_share_no_memory_and_can_be_overwritten(op, data):
    call = data.draw(strided_calls(op))
    call = call.tracking(call.floats if data.draw(st.booleans()) else [])
    taken = {tensor.untyped_storage().data_ptr() for tensor in call.tensors.values()}
    results = call.results()
    for name, result in results.items():
        address = result.untyped_storage().data_ptr()
        assert address not in taken, name
        taken.add(address)
        numbers = torch.arange(result.numel()).view(result.shape).to(result.dtype)
        assert torch.equal(result.copy_(numbers), numbers), name


@pytest.mark.parametrize("masks", ["ragged", "full"])
@each_mode()
def test_a_residual_added_in_place_keeps_the_gradient(mode, masks):
    call, expected = reference(mode, masks)

    def with_residuals(call):
        # Each result comes from a run of its own, since one may have been computed from another.
        edited = (name for name in call.signature.outputs if name not in SOFTMAX_RESULTS)
        results = {name: call.results()[name] for name in edited}
        return {name: x.add_(cotangent(x)) for name, x in results.items() if x.is_floating_point()}

    gradients = {k: x for k, x in evaluate(call, with_residuals).items() if isinstance(k, tuple)}
    assert gradients
    assert_agree(gradients, {key: expected[key] for key in gradients})


@each_mode()
def test_nothing_is_remembered_between_calls(mode):
    call, other = random_call(mode), random_call(mode, "sparse", seed=1)
    call.results()
    # The same tensor objects with new values, as after an optimiser's step.
    for name, tensor in call.tensors.items():
        tensor.copy_(other.tensors[name])
    assert_agree(call.results(), other.results(), exactly=True)
