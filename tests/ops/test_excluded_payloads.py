"""What a mask or an index excludes has no effect at all, whatever it holds."""

import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import strategies as st

from tests.ops.agreement import TOLERANCES, assert_agree, each_dtype
from tests.ops.calls import evaluate, random_call
from tests.ops.modes import each_mode
from tests.ops.oracles.atoms import token_broadcast
from tests.ops.strategies import calls, for_each_op

POISONS = [math.nan, math.inf, -math.inf, 1e38]


def can_exclude(op):
    """The MSA's mask is dropout, under which every sequence still takes part."""
    return op.name != "sequence_weighted_msa_attention"


def included(call):
    """For each activation, the positions that take part."""
    t = SimpleNamespace(**call.tensors)
    activations = call.signature.held_by("activations")
    if not activations:
        return {}
    if "template_all_atom_positions" in activations:
        return dict.fromkeys(activations, t.template_all_atom_mask)
    if call.op.name == "unfold_templates":
        return {"folded": t.template_mask.flatten(0, 1)}
    if call.op.name == "fold_templates":
        real = t.pair_mask.any(1) | t.pair_mask.any(2)
        return {"template": t.template_mask & (real[:, None] & real[:, :, None])[:, None]}
    if "template" in activations:
        usable = t.template_mask & t.pair_mask[:, None]
        return {name: usable.any(1) if name == "query" else usable for name in activations}
    if "pair_mask" in call.tensors:
        real = t.pair_mask.any(1) | t.pair_mask.any(2)
        if "msa" in activations:
            return {"msa": t.msa_mask & real[:, None]}
        return {"pair": real[:, None] & real[:, :, None]}
    if "token" in activations:
        usable = token_broadcast(t)["usable"]
        return {name: t.token_valid if name == "token" else usable for name in activations}
    if call.op.name == "token_pooling":
        in_range = (t.atom_to_token >= 0) & (
            t.atom_to_token < (call.options["num_tokens"] or math.inf)
        )
        return {"atom": t.valid & in_range}
    return dict.fromkeys(activations, t.mask if "mask" in call.tensors else t.valid)


def assert_no_trace(call, poison, dtype):
    call, kept = call.to(dtype), included(call)

    def filled(value):
        return call.with_tensors(
            **{name: call.tensors[name].where(kept[name][..., None], value) for name in kept}
        )

    poisoned = evaluate(filled(poison))
    assert_agree(poisoned, evaluate(filled(0)), dtype, exactly=True)
    for key, gradient in poisoned.items():
        if isinstance(key, tuple) and key[1] in kept:
            assert not gradient[~kept[key[1]]].any(), key


@each_dtype
@pytest.mark.parametrize("poison", POISONS)
@each_mode(lambda mode: can_exclude(mode.op))
def test_poison_leaves_no_trace(mode, poison, dtype):
    call = random_call(mode)
    assert all(kept.any() and not kept.all() for kept in included(call).values())
    assert_no_trace(call, poison, dtype)


@for_each_op(can_exclude)
def test_poison_leaves_no_trace_at_any_size(op, data):
    poison, dtype = (data.draw(st.sampled_from(list(x))) for x in (POISONS, TOLERANCES))
    assert_no_trace(data.draw(calls(op)), poison, dtype)


@each_dtype
@each_mode(lambda mode: can_exclude(mode.op))
def test_with_nothing_included_every_result_and_gradient_is_zero(mode, dtype):
    call = random_call(mode, "empty").to(dtype)
    call = call.mapped(
        lambda x: torch.full_like(x, math.nan), call.signature.held_by("activations")
    )
    assert [key for key, tensor in evaluate(call).items() if tensor.any()] == []
