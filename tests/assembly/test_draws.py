"""Random draws have names, and equal work is done once."""

import pytest
import torch

from biotorch_assembly import assemble
from tests.assembly.test_repeats import MIX, RECYCLED, X
from tests.helpers import assert_identical, assert_mentions, random_model, refusal

pytestmark = pytest.mark.usefixtures("own_ops")

NOISY = {"steps": {"draw": {"op": "noise", "add": {"noise": "x"}}}, "repeat": 3}
DRAWS = [f"{number}.draw.noise" for number in range(3)]


def test_an_op_without_inputs_draws_by_seed_path_and_round():
    state = torch.get_rng_state()
    got = assemble(NOISY, outputs=["x", *DRAWS])({"x": X})
    first, second, third = (got[name] for name in DRAWS)
    assert_identical(got["x"], X + first + second + third)
    assert not first.equal(second) and not second.equal(third)
    longer = assemble(NOISY, repeat=5, outputs=DRAWS, dtype="float64")({"x": X.double()})
    assert_identical(longer, {name: got[name].double() for name in DRAWS})
    assert not assemble(NOISY, seed=1)({"x": X})["x"].equal(got["x"])
    assert_identical(torch.get_rng_state(), state)


def test_an_op_without_inputs_runs_alone():
    model = assemble("noise", batch=2, residues=300, channels=40)
    noise = model(model.load_inputs())["noise"]
    assert noise.shape == (2, 300, 40) and abs(noise.std() - 1) < 0.02


def test_an_input_of_its_name_replaces_a_draw_and_is_not_overwritten():
    model, own = assemble(NOISY, outputs=["x", *DRAWS]), X.cos()
    drawn = model({"x": X})
    with torch.no_grad():
        got = assemble(NOISY)({"x": X, DRAWS[1]: own})
    assert_identical(got["x"], X + drawn[DRAWS[0]] + X.cos() + drawn[DRAWS[2]])
    assert_identical(own, X.cos())
    assert_mentions(refusal(model, {"x": X, DRAWS[1]: own[:1]}), DRAWS[1], "must be 2")


def masks_seen(source, **inputs):
    model = random_model("pair_trunk", repeat=2, masks={"pair_mask": source})
    seen = []
    for path in ("0.tri_mul_out", "0.transition", "1.transition"):
        model.get_submodule(path).register_forward_pre_hook(
            lambda _, arguments: seen.append(arguments[0]["pair_mask"])
        )
    model(model.load_inputs() | inputs)
    return seen


def test_a_bernoulli_mask_is_drawn_once_or_once_per_round():
    source = {"source": "bernoulli", "keep": 0.5}
    first, *others = masks_seen(source)
    assert all(map(first.equal, others))
    first, same_round, next_round = masks_seen(source | {"per_round": True})
    assert first.equal(same_round) and not first.equal(next_round)

    own = torch.eye(12, dtype=torch.bool)[None]
    assert all(map(own.equal, masks_seen(source, **{"masks.pair_mask": own})))
    given = masks_seen(source | {"per_round": True}, **{"masks.pair_mask@0": own})
    assert_identical(given, [own, own, next_round])


def test_an_input_replaces_one_round_of_dropout():
    keys = {"sequence_dropout": 0.5, "repeat": 2, "add": {"update": "features"}}
    model = random_model("sequence_weighted_msa_attention", **keys)
    tensors, seen = model.load_inputs(), []
    model.get_submodule("1").register_forward_pre_hook(
        lambda _, arguments: seen.append(arguments[0]["sequence_keep"])
    )
    expected = model(tensors)
    model.seed = 0
    assert_identical(model(tensors | {"1.sequence_keep": seen[0]}), expected)
    model.seed = 0
    assert not model(tensors | {"1.sequence_keep": ~seen[0]})["features"].equal(
        expected["features"]
    )


def test_work_that_no_round_changes_is_done_once(own_ops):
    random_model(RECYCLED)({"x": X})
    assert len(own_ops.calls) == 3 + 1 + 3
    own_ops.calls.clear()
    random_model(RECYCLED, shared=False)({"x": X})
    assert len(own_ops.calls) == 3 * 3


def test_a_reused_update_is_added_in_every_round():
    step = {"op": "transition", "read": {"pair": "other"}, "add": {"update": "pair"}}
    model = random_model({"steps": {"a": step}, "repeat": 3, "shared": True})
    tensors = model.load_inputs()
    update = model.a({"pair": tensors["other"], "pair_mask": torch.ones(1, 12, 12).bool()})[
        "update"
    ]
    with torch.no_grad():
        torch.testing.assert_close(model(tensors)["pair"], tensors["pair"] + 3 * update)


def test_an_unseeded_draw_is_never_reused_silently():
    config = {"steps": {"a": {"op": "unseeded", "add": {"y": "total"}}}}
    assert assemble(config)({"x": X, "total": X})["total"].shape == X.shape
    assert_mentions(refusal(assemble(config, repeat=2), {"x": X, "total": X}), "generator")


def test_a_sum_of_axes_is_known_before_the_run():
    steps = {"join": {"op": "join_rows"}, "mix": {**MIX, "read": {"x": "joined"}, "residues": 5}}
    model = assemble({"steps": steps}, weights="random")
    assert model({"a": X, "b": X[:, :2]})["y"].shape == (2, 5, 4)
    assert_mentions(refusal(model, {"a": X, "b": X}), "is 6", "must be 5")


def test_an_op_that_draws_alone_is_replaced_too_and_asks_for_its_sizes():
    model = assemble("noise", batch=2, residues=3, channels=4)
    assert_identical(model({"noise": X}), {"noise": X})
    assert_mentions(refusal(assemble("noise", batch=2, residues=3), {}), "Declare channels")
