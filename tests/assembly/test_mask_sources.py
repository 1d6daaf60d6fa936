"""Each source against a mask written entry by entry, and the rules for absent masks."""

from itertools import product

import pytest
import torch

from biotorch_assembly import atom_attention_layer, sequence_weighted_msa_attention
from tests.helpers import assert_identical, assert_mentions, random_model, refusal

B, T, N = 2, 4, 5
REAL = torch.tensor([[1, 1, 1, 1, 0], [1, 0, 1, 1, 1]]).bool()
CHAIN = torch.tensor([[0, 0, 1, 1, 1], [3, 3, 3, 3, 7]])
NUMBER = torch.tensor([[0, 1, 2, 30, 31], [5, 6, 8, 9, 10]])
OWN = torch.tensor([[1, 0, 1, 1], [1, 1, 1, 0]]).bool()
COVERED = torch.rand(B, T, N, generator=torch.Generator().manual_seed(0)) < 0.7
OUTER = {"source": "outer", "of": "real"}
NEAR = {"source": "band", "max": 1}


def usable(masks, seed=0, **tensors):
    """The [B,T,N,N] mask that the op received: in mean mode, where its weights are not zero."""
    config = {"op": "template_pair_attention", "mode": "mean", "template_channels": 3}
    model = random_model(config, masks=masks, seed=seed)
    return model({"template": torch.ones(B, T, N, N, 3), **tensors})["weights"] > 0


def entry_by_entry(rule):
    entries = [bool(rule(*index)) for index in product(range(B), range(T), range(N), range(N))]
    return torch.tensor(entries).view(B, T, N, N)


@pytest.mark.parametrize("mask", ["pair_mask", "template_mask"])
@pytest.mark.parametrize(
    ("source", "tensors", "rule"),
    [
        ("all", {}, lambda b, i, j: True),
        (OUTER, {"real": REAL}, lambda b, i, j: REAL[b, i] and REAL[b, j]),
        (OUTER, {"real": REAL.float()}, lambda b, i, j: REAL[b, i] and REAL[b, j]),
        (
            {"source": "same_chain", "of": "c"},
            {"c": CHAIN},
            lambda b, i, j: CHAIN[b, i] == CHAIN[b, j],
        ),
        (NEAR, {}, lambda b, i, j: abs(i - j) <= 1),
        ({"source": "band", "min": 2}, {}, lambda b, i, j: abs(i - j) >= 2),
        (
            {"source": "band", "min": 1, "max": 2, "of": "n"},
            {"n": NUMBER.byte()},
            lambda b, i, j: 1 <= abs(NUMBER[b, i] - NUMBER[b, j]) <= 2,
        ),
        (
            {"source": "and", "of": [OUTER, {"source": "not", "of": NEAR}]},
            {"real": REAL},
            lambda b, i, j: REAL[b, i] and REAL[b, j] and abs(i - j) > 1,
        ),
        (
            {"source": "or", "of": [OUTER, NEAR]},
            {"real": REAL},
            lambda b, i, j: (REAL[b, i] and REAL[b, j]) or abs(i - j) <= 1,
        ),
    ],
)
def test_pair_sources(mask, source, tensors, rule):
    expected = entry_by_entry(lambda b, t, i, j: rule(b, i, j))
    assert_identical(usable({mask: source}, **tensors), expected)


@pytest.mark.parametrize(
    ("source", "tensors", "rule"),
    [
        ("auto", {}, lambda b, t, i, j: True),
        ({"source": "first", "count": 0}, {}, lambda b, t, i, j: False),
        ({"source": "first", "count": 3}, {}, lambda b, t, i, j: t < 3),
        ({"source": "first", "count": 9}, {}, lambda b, t, i, j: True),
        ({"source": "chosen", "indices": [3, 1]}, {}, lambda b, t, i, j: t in (1, 3)),
        ({"source": "chosen", "indices": []}, {}, lambda b, t, i, j: False),
        ({"source": "not", "of": {"source": "first", "count": 1}}, {}, lambda b, t, i, j: t > 0),
        ({"source": "bernoulli", "keep": 1}, {}, lambda b, t, i, j: True),
        (OUTER, {"real": COVERED}, lambda b, t, i, j: COVERED[b, t, i] and COVERED[b, t, j]),
    ],
)
def test_a_source_never_switches_on_a_template_that_the_inputs_exclude(source, tensors, rule):
    masks = {"template_mask": source}
    assert_identical(usable(masks, **tensors), entry_by_entry(rule))
    within_own = entry_by_entry(lambda b, t, i, j: OWN[b, t] and rule(b, t, i, j))
    assert_identical(usable(masks, template_mask=OWN, **tensors), within_own)


def test_a_named_tensor_or_all_replaces_the_inputs_own_mask():
    got = usable({"template_mask": "mine"}, template_mask=OWN, mine=~OWN)
    assert_identical(got, entry_by_entry(lambda b, t, i, j: not OWN[b, t]))
    assert usable({"template_mask": "all"}, template_mask=OWN).all()


def test_bernoulli_follows_its_seed_rate_and_axes():
    masks = {"template_mask": {"source": "bernoulli", "keep": 0.25}}
    draws = torch.stack([usable(masks, seed) for seed in range(10)])
    assert_identical(usable(masks, 0), draws[0])
    assert not draws[0].equal(draws[1])
    assert draws.float().mean() == pytest.approx(0.25, abs=0.04)
    whole = usable({"template_mask": {"source": "bernoulli", "keep": 0.5, "axes": ["T", "B"]}})
    assert_identical(whole.all(-1).all(-1), whole.any(-1).any(-1))
    assert 0 < whole.sum() < whole.numel()


def test_two_draws_in_one_source_are_independent():
    half = {"source": "bernoulli", "keep": 0.5}
    assert usable(
        {"pair_mask": {"source": "and", "of": [half, {"source": "not", "of": half}]}}
    ).any()


@pytest.mark.parametrize(
    ("masks", "tensors", "words"),
    [
        ({"pair_mask": {"source": "first", "count": 1}}, {}, ["selects templates"]),
        ({"template_mask": {"source": "chosen", "indices": [4]}}, {}, ["Index 4", "0 to 3"]),
        ({"pair_mask": {"source": "window", "radius": 1}}, {}, ["window fills"]),
        ({"pair_mask": {"source": "band", "min": 3, "max": 2}}, {}, ["exceeds"]),
        ({"pair_mask": {"source": "bernoulli", "keep": 1, "axes": ["T"]}}, {}, ["T is not"]),
        ({"pair_mask": OUTER}, {"rael": REAL}, ["no tensor real", "rael?"]),
        ({"pair_mask": OUTER}, {"real": REAL[:, :4]}, ["axis N is 4", "must be 5"]),
        ({"pair_mask": OUTER}, {"real": ~REAL * -1e9}, ["real", "other than 0 and 1"]),
        ({"pair_mask": {"source": "same_chain", "of": "c"}}, {"c": CHAIN / 1}, ["integers"]),
        ({}, {"residue_mask": REAL / 1}, ["pair_mask={source:outer,of:residue_mask}"]),
        ({}, {"keep": OWN}, ["masks.template_mask=keep", "masks.pair_mask=all"]),
        ({}, {"pair_mask": REAL.numpy()}, ["pair_mask must hold a bool mask"]),
    ],
)
def test_a_source_that_does_not_fit_is_refused(masks, tensors, words):
    assert_mentions(refusal(usable, masks, **tensors), *words)


def test_all_settles_which_mask_is_meant():
    assert usable({"pair_mask": "all", "template_mask": "all"}, residue_mask=REAL).all()
    assert usable({"pair_mask": "all"}, pair_mask=torch.zeros(B, N, N).bool()).all()


@pytest.mark.parametrize("own", [{"masks": {"pair_mask": NEAR}}, {"read": {"pair_mask": "mine"}}])
def test_a_mask_that_only_one_step_has_is_asked_about(own):
    steps = {"a": {"op": "transition", **own}, "b": {"op": "transition"}}
    tensors = {"pair": torch.ones(1, N, N, 32), "mine": torch.ones(1, N, N).bool()}
    tensors = tensors if "read" in own else {"pair": tensors["pair"]}
    message = refusal(lambda: random_model({"steps": steps})(tensors))
    assert_mentions(message, "Step b", "step a", "masks.pair_mask=all")
    assert random_model({"steps": steps}, masks={"pair_mask": "all"})(tensors).keys() == {"update"}


@pytest.mark.parametrize(
    "config",
    [
        {"radius": 2},
        {"masks": {"key_index": {"source": "window", "radius": 2}}},
        {"masks": {"window_mask": {"source": "window", "radius": 2}}},
    ],
)
def test_a_window_gives_the_index_and_its_mask(config):
    model = random_model({"op": "atom_attention_layer", "atoms": 7, **config})
    tensors = model.load_inputs()
    index = torch.tensor([[[a + k for k in range(-2, 3)] for a in range(7)]])
    masks = {"valid": torch.ones(1, 7).bool(), "window_mask": (index >= 0) & (index < 7)}
    expected = atom_attention_layer(tensors, model.state_dict(), masks, {"key_index": index})
    if "masks" in config:
        tensors |= {"key_index": index[..., :2], "window_mask": torch.ones(1, 7, 2).bool()}
    assert_identical(model(tensors)["hidden"], expected)


def test_an_absent_key_index_needs_a_radius():
    model = random_model("atom_attention_layer")
    tensors = model.load_inputs()
    del tensors["key_index"]
    assert_mentions(refusal(model, tensors), "key_index", "radius=64")


def test_an_absent_sequence_keep_is_drawn_at_the_dropout_rate():
    sizes = {"sequences": 1, "residues": 100, "heads": 4, "sequence_dropout": 0.25}
    model = random_model(
        "sequence_weighted_msa_attention", outputs=["update", "attention"], **sizes
    )
    tensors = model.load_inputs()
    got = model(tensors)
    # With one sequence, a dropped entry leaves exactly the attention of the bias alone.
    bias_alone = model(tensors | {"sequence_keep": torch.zeros(1, 1, 100, 4).bool()})["attention"]
    keep = (got["attention"] != bias_alone).any(2)[:, None]
    assert keep.float().mean() == pytest.approx(0.75, abs=0.07)
    expected = sequence_weighted_msa_attention(
        tensors, model.state_dict(), {"sequence_keep": keep}, sequence_dropout=0.25
    )
    assert_identical(got["update"], expected)
    assert_mentions(" ".join(model.notes(tensors)), "sequence_keep", "keep:0.75")
    model.seed = 1
    assert not model(tensors)["update"].equal(expected)


@pytest.mark.parametrize(
    "naming",
    [{"masks": {"template_mask": "mine"}}, {"steps": {"a": {"read": {"template_mask": "mine"}}}}],
)
def test_a_selection_stays_within_the_users_mask_under_another_name(naming):
    first = {"template_mask": {"source": "first", "count": 2}}
    step = {"op": "template_pair_attention", "mode": "mean", "template_channels": 3, "masks": first}
    config = {"steps": {"a": step}, "masks": {"pair_mask": "all"}}
    tensors = {"template": torch.ones(B, T, N, N, 3), "mine": OWN}
    got = random_model(config, **naming)(tensors)["weights"] > 0
    assert_identical(got, entry_by_entry(lambda b, t, i, j: t < 2 and OWN[b, t]))
    assert "steps.a.read.template_mask=mine" in refusal(random_model(config), tensors)


def test_all_inside_a_selection_says_that_an_unread_mask_is_not_meant():
    source = {"source": "and", "of": ["all", {"source": "first", "count": 2}]}
    got = usable({"template_mask": source, "pair_mask": "all"}, mine=OWN)
    assert_identical(got, entry_by_entry(lambda b, t, i, j: t < 2))


def test_auto_lets_a_step_narrow_its_pipelines_mask():
    narrower = {"pair_mask": {"source": "and", "of": ["auto", NEAR]}}
    step = {"op": "template_pair_attention", "mode": "mean", "template_channels": 3}
    model = random_model({"steps": {"a": {**step, "masks": narrower}}}, masks={"pair_mask": OUTER})
    got = model({"template": torch.ones(B, T, N, N, 3), "real": REAL})["weights"] > 0
    rule = entry_by_entry(lambda b, t, i, j: REAL[b, i] and REAL[b, j] and abs(i - j) <= 1)
    assert_identical(got, rule)


def test_an_unread_mask_is_asked_about_before_a_window_stands_in():
    model = random_model("atom_attention_layer", radius=2)
    masks = {"valid": torch.ones(1, 48).bool(), "neighbours": torch.ones(1, 48, 5).bool()}
    assert "masks.window_mask=neighbours" in refusal(model, model.load_inputs() | masks)


def test_a_mask_is_not_taken_for_absent_before_the_inputs_are_known():
    steps = {"a": {"op": "transition", "masks": {"pair_mask": NEAR}}, "b": {"op": "transition"}}
    model = random_model({"steps": steps})
    pair_mask = REAL[:, :, None] & REAL[:, None]
    update = model({"pair": torch.ones(B, N, N, 32), "pair_mask": pair_mask})["update"]
    assert_identical(update.any(-1), pair_mask)


def test_a_window_does_not_bind_the_slots_of_a_key_index_that_comes_later():
    model = random_model("atom_attention_layer", slots=3, radius=2)
    unlimited = random_model("atom_attention_layer", slots=3)
    near = (torch.arange(48)[:, None] + torch.tensor([-2, 0, 1]))[None]
    tensors = unlimited.load_inputs() | {"key_index": near}
    assert_identical(model(tensors), unlimited(tensors))


def test_masks_that_may_come_later_tie_no_sizes_together():
    op = {"op": "sequence_weighted_msa_attention", "add": {"update": "features"}}
    parameters = random_model({"steps": {"a": {**op, "heads": 2}, "b": op}}).state_dict()
    assert [parameters[f"{step}.w_q"].shape[1] for step in "ab"] == [2, 4]


@pytest.mark.parametrize(
    "source",
    [
        NEAR,
        {"source": "not", "of": NEAR},
        {"source": "or", "of": ["all", NEAR]},
        {"source": "same_chain", "of": "chain"},
        {"source": "bernoulli", "keep": 0.7},
    ],
)
def test_a_source_only_narrows_the_inputs_pair_mask(source):
    masks, own = {"pair_mask": source}, REAL[:, :, None] & REAL[:, None]
    expected = usable(masks, chain=CHAIN) & own[:, None]
    assert_identical(usable(masks, chain=CHAIN, pair_mask=own), expected)


def test_a_source_only_narrows_the_valid_atoms():
    model = random_model("atom_readout", masks={"valid": {"source": "bernoulli", "keep": 1}})
    valid = torch.arange(48)[None] < 40
    got = model(model.load_inputs() | {"valid": valid})["position_update"]
    assert_identical(got.any(-1), valid)


@pytest.mark.parametrize(
    "source", [{"source": "not", "of": "pair_mask"}, {"source": "or", "of": ["auto", NEAR]}]
)
def test_a_source_that_could_only_widen_the_inputs_mask_is_refused(source):
    own = REAL[:, :, None] & REAL[:, None]
    assert "can only remove entries" in refusal(usable, {"pair_mask": source}, pair_mask=own)
    assert_identical(
        usable({"pair_mask": {"source": "not", "of": "x"}}, x=~own), usable({}, pair_mask=own)
    )


def test_a_band_asks_about_a_residue_mask_that_no_step_reads():
    message = refusal(usable, {"pair_mask": NEAR, "template_mask": "all"}, residue_mask=REAL)
    assert "{source:and,of:[{source:outer,of:residue_mask},{source:band,max:1}]}" in message


@pytest.mark.parametrize("name", ["key_index", "window_mask"])
def test_a_window_switches_on_no_key_that_the_inputs_exclude(name):
    window = {name: {"source": "window", "radius": 2}}
    model = random_model("atom_attention_layer", atoms=7, masks=window, outputs=["attention"])
    atom = torch.arange(7)[:, None]
    own = {
        "key_index": (atom + torch.tensor([1, 5, -1, -1]))[None],
        "window_mask": torch.tensor([False, False, True, False]).expand(1, 7, 4),
    }
    key = atom + torch.arange(-2, 3)
    expected = (key >= 0) & (key < 7) & (key != atom + 1)
    for masks in (own, {"window_mask": (torch.arange(-3, 4) != 1).expand(1, 7, 7)}):
        assert_identical(model(model.load_inputs() | masks)["attention"][0, 0] > 0, expected)
