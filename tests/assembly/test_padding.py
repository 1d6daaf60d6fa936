"""Across a whole pipeline, padding has no effect and ends as zeros."""

import pytest
import torch
from torch.nn.functional import pad

from biotorch_assembly import transition
from tests.helpers import assert_identical, outer, random_model, under

REAL = torch.arange(12)[None] % 5 != 2
PAIR_MASK = outer(REAL)
VALID = torch.arange(48)[None] < 41
MSA_MASK = REAL[:, None] & (torch.arange(6) < 5)[:, None]
KEEP = {
    "pair": PAIR_MASK,
    "template": PAIR_MASK[:, None],
    "msa": MSA_MASK,
    **dict.fromkeys(["atom", "condition", "ref_pos", "position_update"], VALID),
}
RESIDUAL = {"op": "transition", "add": {"update": "pair"}}
GLUE = {"read": {"input": "pair"}, "write": {"output": "pair"}}
FEWER_SEQUENCES = {
    "pipeline": "msa_to_pair",
    "steps": {"outer_product": {"masks": {"msa_mask": {"source": "first", "count": 2}}}},
}
GLUED = {
    "steps": {
        "embed": {"op": "linear", **GLUE},
        "trunk": {"pipeline": "pair_trunk"},
        "norm": {"op": "layer_norm", **GLUE},
    }
}


@pytest.mark.parametrize(
    ("config", "masks"),
    [
        ("pair_trunk", {"pair_mask": PAIR_MASK}),
        ("template_to_trunk", {"pair_mask": PAIR_MASK}),
        ("msa_to_pair", {"pair_mask": PAIR_MASK, "msa_mask": MSA_MASK}),
        (FEWER_SEQUENCES, {"pair_mask": PAIR_MASK, "msa_mask": MSA_MASK}),
        ("atom_encoder_decoder", {"valid": VALID}),
        (GLUED, {"pair_mask": PAIR_MASK}),
        ({"steps": {"a": {**RESIDUAL, "masks": {"pair_mask": "mine"}}}}, {"mine": PAIR_MASK}),
    ],
)
def test_nan_in_padding_is_as_good_as_zeros(config, masks):
    model = random_model(config)
    inputs = model.load_inputs()
    padded = sorted(inputs.keys() & KEEP.keys())

    def results(payload):
        filled = {name: inputs[name].where(KEEP[name][..., None], payload) for name in padded}
        leaves = [*(tensor.requires_grad_() for tensor in filled.values()), *model.parameters()]
        outputs = model(inputs | filled | masks)
        total = sum(output.sin().sum() for output in outputs.values())
        return outputs, torch.autograd.grad(total, leaves)

    outputs, gradients = results(torch.nan)
    assert_identical((outputs, gradients), results(0.0))
    for name, tensor in [*outputs.items(), *zip(padded, gradients, strict=False)]:
        if name in KEEP:
            assert not tensor.masked_select(~KEEP[name][..., None]).any()
            assert tensor.any()


def test_a_masked_pair_of_real_residues_stays_live():
    model = random_model(
        {"steps": {"a": RESIDUAL}}, masks={"pair_mask": {"source": "band", "max": 1}}
    )
    pair = model.load_inputs()["pair"]
    everywhere = {"pair_mask": torch.ones(1, 12, 12).bool()}
    update = transition({"pair": pair}, under("a.", model.state_dict()), everywhere)
    assert_identical(model({"pair": pair})["pair"], pair + update)


def test_one_steps_narrower_mask_erases_nothing_that_another_reads():
    steps = {"a": {**RESIDUAL, "masks": {"pair_mask": "mine"}}, "b": RESIDUAL}
    model = random_model({"steps": steps}, masks={"pair_mask": "all"})
    pair, parameters = model.load_inputs()["pair"], model.state_dict()
    expected = pair + transition({"pair": pair}, under("a.", parameters), {"pair_mask": PAIR_MASK})
    everywhere = {"pair_mask": torch.ones_like(PAIR_MASK)}
    expected = expected + transition({"pair": expected}, under("b.", parameters), everywhere)
    assert_identical(model({"pair": pair, "mine": PAIR_MASK})["pair"], expected)


@pytest.mark.parametrize("same", ["msa_mask", {"source": "first", "count": 6}])
def test_giving_a_step_the_mask_that_it_had_changes_nothing(same):
    model = random_model("msa_to_pair")
    tensors = model.load_inputs() | {"pair_mask": PAIR_MASK, "msa_mask": MSA_MASK}
    other = random_model("msa_to_pair", steps={"outer_product": {"masks": {"msa_mask": same}}})
    assert_identical(other(tensors), model(tensors))


@pytest.mark.parametrize("told_by", ["both", "msa_mask", "pair_mask", "rows and pair_mask"])
@pytest.mark.parametrize("masks", [{}, {"pair_mask": {"source": "band", "max": 4}}])
def test_the_amount_of_padding_changes_no_real_position(told_by, masks):
    model = random_model("msa_to_pair", dtype="float64", masks=masks)
    tensors = model.load_inputs()
    rows = torch.arange(6 if told_by == "pair_mask" else 9)[None] < 6
    columns = torch.arange(24)[None] < 12
    padded = {
        "msa": pad(tensors["msa"], (0, 0, 0, 12, 0, rows.shape[1] - 6), value=torch.nan),
        "pair": pad(tensors["pair"], (0, 0, 0, 12, 0, 12), value=torch.nan),
    }
    if told_by != "msa_mask":
        padded["pair_mask"] = outer(columns)
    if told_by != "pair_mask":
        padded["msa_mask"] = rows if "rows" in told_by else rows[..., None] & columns[:, None]
    got, expected = model(padded), model(tensors)
    torch.testing.assert_close(got["pair"], pad(expected["pair"], (0, 0, 0, 12, 0, 12)))
    torch.testing.assert_close(
        got["msa"], pad(expected["msa"], (0, 0, 0, 12, 0, rows.shape[1] - 6))
    )


def test_an_msa_mask_within_a_source_pads_the_pair_too():
    source = {"source": "and", "of": ["mine", {"source": "first", "count": 6}]}
    model = random_model("msa_to_pair")
    tensors = model.load_inputs()
    got = random_model("msa_to_pair", masks={"msa_mask": source})(tensors | {"mine": MSA_MASK})
    assert_identical(got, model(tensors | {"msa_mask": MSA_MASK, "pair_mask": PAIR_MASK}))


def test_a_steps_source_keeps_the_padding_that_its_pipeline_derives():
    band, padding = {"source": "band", "max": 4}, {"source": "outer", "of": "real"}
    steps = {"tri_att_start": {"masks": {"pair_mask": band}}}
    model = random_model("pair_trunk", dtype="float64", masks={"pair_mask": padding}, steps=steps)
    pair = model.load_inputs()["pair"]
    real = torch.arange(12)[None] < 7
    expected = model({"pair": pair[:, :7, :7], "real": real[:, :7]})["pair"]
    torch.testing.assert_close(model({"pair": pair, "real": real})["pair"][:, :7, :7], expected)


def test_a_single_shares_the_padding_of_its_pair():
    steps = {
        "norm": {"op": "layer_norm", "read": {"input": "single"}, "write": {"output": "single"}},
        "update": {"op": "transition", "track": "single", "add": {"update": "single"}},
    }
    model, real = random_model({"steps": steps}), torch.arange(12)[None] < 9
    single = model.load_inputs()["single"]
    padded = {"single": single.where(real[..., None], torch.nan), "pair_mask": outer(real)}
    got = model(padded)["single"]
    torch.testing.assert_close(got[:, :9], model({"single": single[:, :9]})["single"])
    assert not got[:, 9:].any()
    assert torch.autograd.grad(got.sum(), model.norm.norm_scale)[0].isfinite().all()
