"""Pipelines against the same ops chained by hand."""

import weakref

import pytest
import torch
from safetensors.torch import load_file

import biotorch_assembly as ba
from biotorch_assembly.ops.declare.declaration import REGISTERED, Op
from tests.helpers import (
    EXAMPLES,
    MODEL,
    assert_identical,
    assert_mentions,
    outer,
    random_model,
    refusal,
    under,
)

BLOCK = {
    "tri_mul_out": (ba.triangle_multiplication, {"direction": "outgoing"}),
    "tri_mul_in": (ba.triangle_multiplication, {"direction": "incoming"}),
    "tri_att_start": (ba.triangle_attention, {"node": "starting"}),
    "tri_att_end": (ba.triangle_attention, {"node": "ending"}),
    "transition": (ba.transition, {}),
}
RESIDUAL = {"op": "transition", "add": {"update": "pair"}}


def all_true(*shape):
    return torch.ones(shape, dtype=torch.bool)


def block(pair, parameters, pair_mask=None):
    masks = {"pair_mask": all_true(*pair.shape[:3]) if pair_mask is None else pair_mask}
    for name, (op, options) in BLOCK.items():
        pair = pair + op({"pair": pair}, under(f"{name}.", parameters), masks, **options)
    return pair


def test_the_example_is_its_ops_chained_in_values_and_gradients():
    model = ba.assemble(
        MODEL, dtype="float64", outputs=["pair", "templates.weights", "trunk.1.pair"]
    )
    tensors, parameters = model.load_inputs(), dict(model.named_parameters())
    stored = load_file(EXAMPLES / "trunk.safetensors")
    assert_identical({k: v.float() for k, v in under("trunk.", parameters).items()}, stored)

    pair_mask = outer(tensors["residue_mask"])
    template_mask = tensors["template_mask"] & torch.tensor([1, 1, 0, 0]).bool()[:, None, None]
    update, weights = ba.template_pair_attention(
        {"query": tensors["pair"].requires_grad_(), "template": tensors["template"]},
        under("templates.", parameters),
        {"template_mask": template_mask, "pair_mask": pair_mask},
    )
    pairs = [(tensors["pair"] + update) * pair_mask[..., None]]
    for number in range(4):
        pairs.append(block(pairs[-1], under(f"trunk.{number}.", parameters), pair_mask))

    got = model(tensors)
    assert_identical(
        got, {"pair": pairs[4], "templates.weights": weights, "trunk.1.pair": pairs[2]}
    )
    leaves = [tensors["pair"], *parameters.values()]
    gradients = [torch.autograd.grad(pair.sin().sum(), leaves) for pair in (got["pair"], pairs[4])]
    torch.testing.assert_close(*gradients, rtol=1e-10, atol=1e-10)


def test_msa_to_pair_recycles_one_set_of_parameters():
    model = random_model("msa_to_pair", outputs=["msa", "pair", "1.outer_product.update"])
    tensors, parameters = model.load_inputs(), model.state_dict()
    msa, pair = tensors["msa"], tensors["pair"]
    masks = {"msa_mask": all_true(1, 6, 12), "pair_mask": all_true(1, 12, 12)}
    updates = []
    for _ in range(3):
        msa = msa + ba.sequence_weighted_msa_attention(
            {"features": msa, "bias_features": pair},
            under("msa_attention.", parameters),
            {"sequence_keep": all_true(1, 6, 12, 4)},
        )
        updates.append(
            ba.outer_product_mean({"msa": msa}, under("outer_product.", parameters), masks)
        )
        pair = block(pair + updates[-1], under("trunk.0.", parameters))
    with torch.no_grad():
        got = model(tensors)
    assert_identical(got, {"msa": msa, "pair": pair, "1.outer_product.update": updates[1]})


def test_atom_encoder_decoder_takes_its_token_count_from_the_values():
    model = random_model("atom_encoder_decoder", steps={"encoder": {"radius": 3}})
    tensors, parameters = model.load_inputs(), model.state_dict()
    tensors["atom_to_token"] = torch.arange(48)[None] // 5
    tensors["valid"] = torch.arange(48)[None] % 7 != 3

    def stack(name, atom, radius):
        index = (torch.arange(48)[:, None] + torch.arange(-radius, radius + 1))[None]
        masks = {"valid": tensors["valid"], "window_mask": all_true(*index.shape)}
        for number in range(3):
            activations = {**tensors, "atom": atom, "rope_cos": cos, "rope_sin": sin}
            own = under(f"{name}.{number}.", parameters)
            atom = ba.atom_attention_layer(activations, own, masks, {"key_index": index})
        return atom

    cos, sin = ba.atom_rotary(tensors, tensors, tensors)
    skip = stack("encoder", tensors["atom"], 3)
    token = ba.token_pooling({"atom": skip}, under("pooling.", parameters), tensors, tensors)
    masks = {**tensors, "token_valid": all_true(1, 10)}
    update, _ = ba.token_broadcast(
        {"token": token}, under("broadcast.", parameters), masks, tensors
    )
    atom = stack("decoder", skip + update, 64)
    position_update = ba.atom_readout({"atom": atom}, under("readout.", parameters), tensors)
    torch.testing.assert_close(model(tensors), {"token": token, "position_update": position_update})


@pytest.mark.parametrize(
    ("wiring", "expected"),
    [
        ({}, lambda z, after: {"z": after}),
        ({"write": {"pair": "new"}}, lambda z, after: {"z": z, "new": after}),
        ({"add": {"pair": "z"}}, lambda z, after: {"z": z + after}),
    ],
)
def test_a_nested_pipeline_reads_writes_and_adds_under_other_names(wiring, expected):
    trunk = {"pipeline": "pair_trunk", "repeat": 2, "read": {"pair": "z"}, **wiring}
    model = random_model({"steps": {"trunk": trunk}}, outputs=list(expected(0, 0)))
    z, parameters = model.load_inputs()["z"], model.state_dict()
    after = block(block(z, under("trunk.0.", parameters)), under("trunk.1.", parameters))
    torch.testing.assert_close(model({"z": z}), expected(z, after))


def test_a_result_goes_by_its_own_name_until_a_step_renames_it():
    steps = {
        "norm": {"op": "layer_norm", "read": {"input": "pair"}},
        "project": {"op": "linear", "read": {"input": "output"}, "write": {"output": "z"}},
        "last": {"op": "transition", "read": {"pair": "z"}},
    }
    model = random_model({"steps": steps})
    pair, parameters = model.load_inputs()["pair"], model.state_dict()
    masks = dict.fromkeys(["mask", "pair_mask"], all_true(*pair.shape[:3]))
    z = ba.layer_norm({"input": pair}, under("norm.", parameters), masks)
    z = ba.linear({"input": z}, under("project.", parameters), masks)
    update = ba.transition({"pair": z}, under("last.", parameters), masks)
    torch.testing.assert_close(model({"pair": pair}), {"z": z, "update": update})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"op": "transition", "repeat": 2}, ["no round reads", "add.update=pair"]),
        ({"op": "template_pair_attention", "repeat": 2}, ["add.update=query"]),
        ({"op": "atom_attention_layer", "repeat": 2}, ["write.hidden=atom"]),
        ({"op": "atom_rotary", "head_dim": 16}, ["holds only 8 angles"]),
        ({"pipeline": "pair_trunk", "outputs": "0.transition.updat"}, ["0.transition.update?"]),
        ({"pipeline": "pair_trunk", "write": {"piar": "z"}}, ["No step in it makes piar"]),
        (
            {"steps": {"a": {**RESIDUAL, "read": {"pair": "b.update"}}, "b": RESIDUAL}},
            ["Step a", "no tensor b.update"],
        ),
        (
            {"op": "template_pair_attention", "add": {"weights": "query"}},
            ["adding weights to query", "4 axes", "has 5"],
        ),
        (
            {"steps": {"a": {**RESIDUAL, "channels": 8}, "b": {**RESIDUAL, "channels": 9}}},
            ["Step b (transition)", "pair: axis C", "steps.a.channels=8", "steps.b.channels=9"],
        ),
    ],
)
def test_wiring_that_cannot_work_is_refused(config, words):
    assert_mentions(refusal(random_model, config), *words)


@pytest.mark.parametrize("depth", [2, 6])
def test_no_earlier_result_stays_alive_whatever_the_depth(monkeypatch, depth):
    seen, most_alive, run = [], [], Op.run

    def watched(op, tensors, *rest):
        results = run(op, tensors, *rest)
        seen.extend(map(weakref.ref, [tensors["pair"], *results.values()]))
        most_alive.append(len({id(tensor()) for tensor in seen if tensor() is not None}))
        return results

    monkeypatch.setattr(Op, "run", watched)
    model = random_model("pair_trunk", repeat=depth)
    with torch.no_grad():
        model(model.load_inputs())
    assert len(most_alive) == 5 * depth
    # The caller's input, the current pair and its update.
    assert max(most_alive) == 3


def test_a_residual_overwrites_nothing_that_is_still_wanted():
    @ba.register_op(ba.signature(activations={"x": "B N N C"}, outputs={"same": "B N N C"}))
    def hand_back(activations: dict) -> torch.Tensor:
        return activations["x"]

    steps = {
        "first": {"op": "transition"},
        "alias": {"op": "hand_back", "read": {"x": "first.update"}, "write": {"same": "kept"}},
        "echo": {"op": "hand_back", "read": {"x": "other"}, "add": {"same": "pair"}},
        "second": {"op": "transition", "add": {"update": "pair"}},
    }
    try:
        model = random_model({"steps": steps, "outputs": ["kept", "pair", "second.update"]})
        tensors = model.load_inputs()
        before, expected = {name: x.clone() for name, x in tensors.items()}, model(tensors)
        with torch.no_grad():
            assert_identical(model(tensors), expected)
        assert_identical(tensors, before)
    finally:
        del REGISTERED["hand_back"]
