"""The softmaxes are stable, and the one over templates knows no order."""

import pytest
import torch
from hypothesis import strategies as st

from tests.ops.agreement import assert_agree, assert_matches_oracle
from tests.ops.calls import axes_of, evaluate, random_call
from tests.ops.modes import each_mode
from tests.ops.strategies import calls, for_each_op


def with_logits_times(factor, call):
    if "rope_cos" in call.tensors:
        # Queries and keys are normalised, so only the rotation, which acts on both, can scale them.
        return call.mapped(lambda x: x * abs(factor) ** 0.5, ["rope_cos", "rope_sin"])
    names = call.tensors.keys() & {"w_q", "w_bias", "w_sequence_q", "b_sequence_q"}
    return call.mapped(lambda x: x * factor, names)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("factor", [1e4, -1e4, -1e12])
@each_mode(lambda mode: "w_q" in random_call(mode).tensors)
def test_huge_logits_give_the_right_results_and_finite_gradients(mode, factor, large, request):
    if large:
        request.getfixturevalue("large_routes")
    # Under sparse masks many rows keep only logits far below those of their excluded entries.
    call = with_logits_times(factor, random_call(mode, "sparse"))
    assert_matches_oracle(call.results(), call.oracle())
    for dtype in (torch.float64, torch.float32):
        assert all(x.isfinite().all() for x in evaluate(call.to(dtype)).values())


@for_each_op(lambda op: "weights" in op.any_mode.outputs)
def test_permuting_the_templates_only_permutes_the_weights(op, data):
    call = data.draw(calls(op))
    order = torch.tensor(data.draw(st.permutations(range(call.tensors["template"].shape[1]))))
    expected = call.results()
    dim = axes_of(call.signature.outputs["weights"]).index("T")
    expected["weights"] = expected["weights"].index_select(dim, order)
    permuted = call.mapped(lambda x: x[:, order], ["template", "template_mask"])
    assert_agree(permuted.results(), expected)
