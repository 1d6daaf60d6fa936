"""Values that can be worked out on paper, so they hold the ops without the oracles."""

import math

import pytest
import torch

from biotorch_assembly import template_pair_attention, template_pair_cross_attention
from tests.ops.agreement import assert_agree, each_dtype
from tests.ops.calls import SIZES, random_call
from tests.ops.modes import first_mode


def one_pair(templates, usable, dtype, **parameters):
    """The dictionaries for a single residue pair with a query of 1."""
    return (
        {
            "query": torch.ones(1, 1, 1, 1, dtype=dtype),
            "template": torch.tensor(templates, dtype=dtype)[None, :, None, None],
        },
        {name: torch.tensor(value, dtype=dtype) for name, value in parameters.items()},
        {
            "template_mask": torch.tensor(usable).view(1, -1, 1, 1),
            "pair_mask": torch.ones(1, 1, 1, dtype=torch.bool),
        },
    )


def assert_values(results, dtype, **values):
    expected = {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
    assert_agree({name: x.flatten() for name, x in results.items()}, expected, dtype)


@each_dtype
@pytest.mark.parametrize("function", [template_pair_cross_attention, template_pair_attention])
@pytest.mark.parametrize(
    ("keys", "usable", "weights", "update"),
    [
        ([0, math.log(3)], [True, True], [0.25, 0.75], 4.5),
        ([1e4, -1e4], [True, True], [1, 0], 3),
        ([1e4, 1e4], [True, True], [0.5, 0.5], 4),
        ([-1e12, -1e12], [True, True], [0.5, 0.5], 4),
        ([0, -1e12], [False, True], [0, 1], 5),
        ([0, 0], [False, False], [0, 0], 0),
    ],
)
def test_template_attention(function, keys, usable, weights, update, dtype):
    # A template's first channel is its key and its second is its value.
    projections = {"w_q": [[[1]]], "w_k": [[[1]], [[0]]], "w_v": [[[0]], [[1]]], "w_out": [[1]]}
    arguments = one_pair([[keys[0], 2], [keys[1], 4]], usable, dtype, **projections, b_out=[1])
    results = dict(zip(("update", "weights"), function(*arguments), strict=True))
    assert_values(results, dtype, update=[update], weights=weights)


@each_dtype
@pytest.mark.parametrize(
    ("usable", "mean_eps", "weights", "update"),
    [
        ([True, True, False], 0, [0.5, 0.5, 0], 7),
        ([True, True, False], 2, [0.25, 0.25, 0], 4),
        ([True, False, True], 0, [0.5, 0, 0.5], 1),
        ([False, False, False], 0, [0, 0, 0], 0),
    ],
)
def test_template_mean(usable, mean_eps, weights, update, dtype):
    activations, *others = one_pair([[2], [4], [-8]], usable, dtype, w_mean=[[2]], b_mean=[1])
    del activations["query"]
    found = template_pair_attention(activations, *others, "mean", mean_eps)
    results = dict(zip(("update", "weights"), found, strict=True))
    assert_values(results, dtype, update=[update], weights=weights)


@each_dtype
@pytest.mark.parametrize(("keep", "first"), [([True, False], 0.731059), ([False, False], 0.5)])
def test_msa_attention(keep, first, dtype):
    sizes = SIZES | {"B": 1, "S": 2, "L": 2, "H": 1, "D": 1}
    mode = first_mode("sequence_weighted_msa_attention")
    call = random_call(mode, "full", sizes=sizes, numbers={"sequence_dropout": 0.5})
    features = call.tensors["features"]
    x = torch.layer_norm(features, features.shape[-1:]).flatten(0, 2)

    def projecting_to(by_sequence_and_residue):
        return (x.pinverse() @ x.new_tensor(by_sequence_and_residue).flatten())[:, None, None]

    call = call.mapped(torch.zeros_like, call.signature.held_by("parameters"))
    call = call.mapped(torch.ones_like, ["norm_scale", "b_sequence_q", "w_out"]).with_tensors(
        w_sequence_k=projecting_to([[0, 0], [math.log(3)] * 2]),
        w_q=projecting_to([[1, 1], [1, 1]]),
        w_k=projecting_to([[2, 0], [6, 0]]),
        # The gate is 1/2, so these values make the update the weight of the first key.
        w_v=projecting_to([[2, 0], [2, 0]]),
        sequence_keep=torch.tensor(keep).view(1, 2, 1, 1).expand(1, 2, 2, 1),
    )
    results = {name: x.flatten().tolist() for name, x in call.to(dtype).results().items()}
    assert results["sequence_weights"] == pytest.approx([0.25, 0.25, 0.75, 0.75], abs=1e-6)
    assert results["attention"] == pytest.approx([first, 1 - first] * 2, abs=1e-6)
    assert results["update"] == pytest.approx([first] * features.numel(), abs=1e-6)
