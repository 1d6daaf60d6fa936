"""Sequence dropout behaves as PyTorch's dropout does."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from biotorch_assembly import sequence_weighted_msa_attention
from tests.helpers import assert_identical, assert_mentions, random_model, refusal

OP = "sequence_weighted_msa_attention"
SOURCES = ["auto", {"source": "bernoulli"}, {"source": "bernoulli", "keep": 0.5}]


def dropping(source="auto", **keys):
    return random_model(OP, sequence_dropout=0.5, masks={"sequence_keep": source}, **keys)


@pytest.mark.parametrize("source", [*SOURCES, "all"])
def test_eval_switches_it_off(source):
    model = dropping(source)
    tensors = model.load_inputs()
    expected = random_model(OP)(tensors)
    assert not model(tensors)["update"].equal(expected["update"])
    assert_identical(model.eval()(tensors), expected)


@pytest.mark.parametrize("source", SOURCES)
def test_each_call_in_training_draws_anew_and_the_seed_repeats_them(source):
    model, twin = dropping(source), dropping(source)
    tensors = model.load_inputs()
    draws = [model(tensors)["update"] for _ in range(3)]
    assert len({draw.sum().item() for draw in draws}) == 3
    model.seed = 0
    for draw in draws:
        assert_identical([model(tensors)["update"], twin.train()(tensors)["update"]], [draw] * 2)
        twin.eval()(tensors)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes_each_call_with_its_own_draw(reentrant):
    def gradients(call):
        model = dropping()
        tensors = model.load_inputs()
        features = tensors["features"].requires_grad_()
        step = lambda x: model(tensors | {"features": x})["update"]  # noqa: E731
        call(step, call(step, features)).square().sum().backward()
        return features.grad

    recomputed = gradients(lambda step, x: checkpoint(step, x, use_reentrant=reentrant))
    torch.testing.assert_close(recomputed, gradients(lambda step, x: step(x)))


def test_a_supplied_mask_holds_in_either_mode_and_a_draw_only_narrows_it():
    model = dropping()
    keep = torch.arange(6)[None, :, None, None].expand(1, 6, 12, 4) < 2
    tensors = model.load_inputs() | {"sequence_keep": keep}
    parameters = dict(model.named_parameters())
    expected = sequence_weighted_msa_attention(tensors, parameters, tensors, sequence_dropout=0.5)
    assert_identical(
        [model.train(mode)(tensors)["update"] for mode in (True, False)], [expected] * 2
    )
    assert_mentions(" ".join(model.notes(tensors)), "sequence_dropout=0.5 draws nothing")

    drawing = dropping({"source": "bernoulli"})
    assert not drawing(tensors)["update"].equal(expected)
    assert_identical(drawing.eval()(tensors), random_model(OP)(tensors))
    nothing = tensors | {"sequence_keep": keep & False}
    assert_identical(drawing.train()(nothing), model(nothing))


def test_other_random_masks_stay_as_they_are_and_need_their_rate():
    source = {"source": "bernoulli", "keep": 0.5}
    model = random_model("triangle_attention", masks={"pair_mask": source})
    tensors, state = model.load_inputs(), torch.get_rng_state()
    first = model(tensors)
    assert_identical([model(tensors), model.eval()(tensors)], [first] * 2)
    assert_identical(torch.get_rng_state(), state)
    masks = {"pair_mask": {"source": "bernoulli"}}
    assert "needs `keep`" in refusal(random_model, "transition", masks=masks)
