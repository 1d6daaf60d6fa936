"""What a repeat can do between its rounds, against loops written by hand."""

import json

import pytest
import torch
from safetensors.torch import save_file

from biotorch_assembly import assemble
from tests.helpers import ROOT, assert_identical, assert_mentions, outer, random_model, refusal

pytestmark = pytest.mark.usefixtures("own_ops")

X = torch.linspace(-2, 3, 24).view(2, 3, 4)
MIX = {"op": "mix", "channels": 4, "example": {"batch": 2, "residues": 3}}
RECYCLED = {
    "steps": {
        "recall": {**MIX, "read": {"x": "previous"}, "write": {"y": "z"}},
        "embed": {**MIX, "add": {"y": "z"}},
        "trunk": {**MIX, "read": {"x": "z"}, "write": {"y": "previous"}},
    },
    "repeat": 3,
    "shared": True,
    "initial": {"previous": "zeros"},
    "outputs": ["previous"],
}


def recycled(model, previous, between=lambda x: x):
    for number in range(3):
        previous = between(previous) if number else previous
        z = (previous @ model.recall.w).tanh() + (X @ model.embed.w).tanh()
        previous = (z @ model.trunk.w).tanh()
    return previous


def gradients(model, result):
    return torch.autograd.grad(result.sin().sum(), list(model.parameters()))


def test_a_carried_tensor_starts_from_zeros_a_named_tensor_or_an_input():
    model = random_model(RECYCLED)
    assert list(model.load_inputs()) == ["x"]
    assert_identical(model({"x": X})["previous"], recycled(model, 0 * X))
    assert_identical(model({"x": X, "previous": -X})["previous"], recycled(model, -X))
    model = random_model(RECYCLED, initial={"previous": "x"})
    assert_identical(model({"x": X})["previous"], recycled(model, X))


def test_an_inner_repeat_starts_anew_in_each_outer_round():
    inner = {"op": "count_up", "repeat": 3, "initial": {"x": "zeros"}, "write": {"y": "x"}}
    config = {"steps": {"inner": {**inner, "add": {"y": "total"}}}, "repeat": 2}
    total = assemble(config)({"total": 0 * X})["total"]
    assert_identical(total, torch.full_like(X, 2 * (0 + 1 + 12)))


@pytest.mark.parametrize("checkpoint", [None, True])
def test_stop_gradient_leaves_the_last_round_and_records_no_other(own_ops, checkpoint):
    model = random_model(RECYCLED, stop_gradient=True, checkpoint=checkpoint)
    result = model({"x": X})["previous"]
    # embed serves all rounds, so autograd follows it.
    assert [tracked for _, tracked in own_ops.calls] == [0, 1, 0, 0, 0, 1, 1]
    expected = recycled(model, 0 * X, torch.Tensor.detach)
    assert_identical(result, expected)
    torch.testing.assert_close(gradients(model, result), gradients(model, expected))


def test_each_round_takes_its_entry_of_a_schedule():
    config = {"op": "scale", "repeat": 3, "per_round": {"by": "schedule"}, "write": {"y": "x"}}
    model, schedule = assemble(config, outputs=["0.y", "x"]), torch.tensor([2.0, 3.0, 5.0])
    got = model({"x": X, "schedule": schedule.requires_grad_()})
    assert_identical(got, {"0.y": 2 * X, "x": X * 2 * 3 * 5})
    torch.testing.assert_close(
        torch.autograd.grad(got["x"].sum(), schedule)[0], X.sum() * 30 / schedule
    )
    message = refusal(model, {"x": X, "schedule": schedule[:2]})
    assert_mentions(message, "schedule is [2]", "3 rounds")


HALVING = {"op": "halve", "write": {"y": "x"}}


@pytest.mark.parametrize("checkpoint", [None, True])
@pytest.mark.parametrize("body", [HALVING, {"steps": {"halve": HALVING}}])
@pytest.mark.parametrize(("factor", "rounds"), [(0.1, 1), (1, 2), (5, 4), (1000, 6)])
def test_until_ends_a_repeat_once_the_whole_batch_is_done(
    own_ops, body, checkpoint, factor, rounds
):
    loop = {**body, "repeat": 6, "until": "small", "checkpoint": checkpoint}
    model = assemble({"steps": {"loop": loop}, "outputs": ["x", "loop.small"]})
    got = model({"x": factor * X})
    assert_identical(got["x"], factor * X / 2**rounds)
    assert len(own_ops.calls) == rounds
    assert bool(got["loop.small"].all()) == (rounds < 6)


def test_until_within_until(own_ops):
    inner = {**HALVING, "repeat": 2, "until": "small"}
    model = assemble({"steps": {"inner": inner}, "repeat": 4, "until": "small"})
    assert_identical(model({"x": 2 * X})["x"], X / 4)
    assert len(own_ops.calls) == 3


def test_a_result_of_a_skipped_round_is_refused():
    model = assemble({**HALVING, "repeat": 6, "until": "small", "outputs": ["4.y"]})
    assert_identical(model({"x": 100 * X})["4.y"], 100 * X / 32)
    assert_mentions(refusal(model, {"x": X}), "4.y", "`until` skipped")


def test_padding_stays_zero_whichever_round_is_the_last():
    steps = {
        "transition": {"op": "transition", "add": {"update": "pair"}},
        "halve": {**HALVING, "example": {}},
    }
    keys = {"steps": steps, "shared": True, "outputs": ["pair"]}
    pair = random_model("transition").load_inputs()["pair"]
    mask = outer(torch.arange(12)[None] < 9)
    tensors = {"pair": pair.where(mask[..., None], torch.nan), "pair_mask": mask, "x": X}
    got = assemble(keys, repeat=5, until="small", weights="random")(tensors)
    assert_identical(got, assemble(keys, repeat=2, weights="random")(tensors))
    assert not got["pair"][~mask].any()


def kept_bytes(model, tensors):
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        outputs = model(tensors)
    return sum(kept.values()), outputs


@pytest.mark.parametrize(
    "keys",
    [
        {"pipeline": "pair_trunk", "repeat": 3, "outputs": ["pair", "1.tri_att_end.attention"]},
        {"pipeline": "msa_to_pair", "steps": {"msa_attention": {"sequence_dropout": 0.3}}},
        {"op": "transition", "repeat": 3, "add": {"update": "pair"}},
    ],
)
def test_checkpoint_changes_no_number_and_keeps_far_less(keys):
    plain, recomputing = random_model(keys), random_model(keys, checkpoint=True)
    tensors, found = plain.load_inputs(), []
    for model in (plain, recomputing):
        size, outputs = kept_bytes(model, tensors)
        total = torch.cat([output.flatten() for output in outputs.values()])
        found.append((size, (outputs, gradients(model, total))))
    assert_identical(found[1][1], found[0][1])
    assert found[1][0] < found[0][0] / 2


def test_an_op_gets_the_number_of_its_round():
    inner = {"op": "count_up", "write": {"y": "x"}}
    for config in ({**inner, "repeat": 4}, {"steps": {"a": {"steps": {"b": inner}}}, "repeat": 4}):
        assert_identical(assemble(config)({"x": 0 * X})["x"], torch.full_like(X, 123))


def test_sizes_may_change_from_round_to_round():
    steps = {"grow": {"op": "join_rows", "repeat": 5, "write": {"joined": "a"}}}
    steps["scale"] = {**MIX, "read": {"x": "a"}}
    model = assemble({"steps": steps, "outputs": ["a"]}, weights="random")
    assert_identical(model({"a": X, "b": X[:, :2]})["a"], torch.cat([X, *[X[:, :2]] * 5], 1))


def test_rounds_may_have_parameters_of_different_widths(tmp_path):
    config, file = {"op": "transition", "add": {"update": "pair"}}, tmp_path / "w.safetensors"
    rounds = [random_model(config, hidden_channels=width) for width in (3, 4, 5, 6, 7)]
    save_file(
        {f"{n}.{k}": x for n, m in enumerate(rounds) for k, x in m.state_dict().items()}, file
    )
    expected = tensors = rounds[0].load_inputs()
    for each in rounds:
        expected = each(expected)
    assert_identical(assemble(config, weights=file)(tensors), expected)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"initial": {"previous": "zeros", "other": "zeros"}}, ["No round writes other"]),
        ({"until": "previous"}, ["until", "bool previous"]),
        ({"per_round": {"x": "embed.z"}}, ["per_round.x", "no tensor embed.z"]),
    ],
)
def test_a_repeat_that_cannot_work_is_refused(keys, words):
    assert_mentions(refusal(random_model, RECYCLED, **keys), *words)


RESIDUAL = {"op": "transition", "add": {"update": "pair"}}
NORM = {"op": "layer_norm", "read": {"input": "pair"}, "write": {"output": "pair"}}
NEAR = {"near": {"op": "near_pairs"}, "update": {**RESIDUAL, "masks": {"pair_mask": "near"}}}


@pytest.mark.parametrize("until", [None, "small"])
@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ({"per_round": {"pair_mask": "stack"}}, {"update": RESIDUAL}),
        ({"per_round": {"pair_mask": "numbers"}}, {"update": RESIDUAL}),
        ({}, NEAR),
        ({}, {"update": RESIDUAL, "near": {"op": "near_pairs", "write": {"near": "pair_mask"}}}),
    ],
)
def test_padding_reaches_nothing_when_masks_change_between_rounds(keys, steps, until):
    steps = {"norm": NORM, **steps, "sum": {"op": "row_sum"}, "halve": HALVING}
    config = {"steps": steps, "repeat": 3, "until": until, **keys}
    model = assemble(config, weights="random", outputs=["pair", "0.pooled", "pooled"])
    pair, mask = (
        torch.linspace(0, 99, 6 * 6 * 32).sin().view(1, 6, 6, 32),
        X[:1].flatten(1)[:, :6] < -1.2,
    )
    mask, found = outer(mask), []
    assert 0 < mask.sum() < mask.numel()
    source = keys.get("per_round", {}).get("pair_mask", "pair_mask")
    masks = {
        "pair_mask": mask,
        "stack": mask.expand(3, 1, 6, 6),
        "numbers": mask.expand(3, 1, 6, 6) + 0.0,
    }
    for junk in (0, torch.nan):
        outputs = model({"pair": pair.where(mask[..., None], junk), "x": X, source: masks[source]})
        total = outputs["pooled"].sum() + outputs["0.pooled"].square().sum()
        found.append(
            (outputs, torch.autograd.grad(total, [model.get_parameter("0.norm.norm_scale")]))
        )
    assert_identical(*found)
    assert not outputs["pair"][~mask].any()


def test_a_residue_that_a_later_round_takes_in_is_no_padding():
    config = {"steps": {"update": RESIDUAL, "halve": HALVING}, "repeat": 3, "shared": True}
    model = assemble(config, weights="random", per_round={"pair_mask": "stack"}, until="small")
    pair = random_model("transition").load_inputs()["pair"]
    stack = torch.stack([outer(torch.arange(12)[None] < length) for length in (8, 10, 10)])
    got = model({"pair": pair, "stack": stack, "x": X})["pair"]
    assert got[0, :10, :10].all() and not got[0, 10:].any()


def test_a_mask_can_start_from_zeros_or_from_another_mask():
    steps = {"update": NEAR["update"], "near": {"op": "near_pairs"}}
    pair, full = random_model("transition").load_inputs()["pair"], torch.ones(1, 12, 12).bool()
    found = {}
    for first in ("zeros", "pair_mask"):
        config = {"steps": steps, "repeat": 2, "initial": {"near": first}}
        model = assemble(config, weights="random", outputs=["0.update.update"])
        found[first] = model({"pair": pair, "pair_mask": full})["0.update.update"]
    assert not found["zeros"].any() and found["pair_mask"].all()


def test_a_per_round_name_that_nothing_reads_is_refused():
    model = assemble({"op": "scale", "repeat": 3, "per_round": {"bye": "s"}, "write": {"y": "x"}})
    message = refusal(model, {"x": X, "s": torch.ones(3), "by": torch.tensor(2.0)})
    assert_mentions(message, "per_round.bye", "No step reads")


def test_a_correct_until_has_no_note_and_pipelines_nest_inline():
    inner = {"steps": {"a": {"steps": {"update": RESIDUAL}}, "halve": HALVING}}
    config = {"steps": {"m": {"steps": {"n": inner}}}, "repeat": 2, "until": "small"}
    model = assemble(config, weights="random", outputs=["pair"], masks={"pair_mask": "all"})
    assert model.notes({"pair": torch.ones(1, 3, 3, 32), "x": X}) == []


def test_the_documented_example_runs():
    text = (ROOT / "docs/configs.md").read_text().partition("## Repeats")[2]
    model = assemble(json.loads(text.partition("```json")[2].partition("```")[0]))
    model(model.load_inputs())["previous"].sum().backward()
    assert model.recycle.norm_scale.grad.any()
