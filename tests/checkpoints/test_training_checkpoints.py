"""Checkpoints as training leaves them: several sets of weights, tied tensors, other protocols."""

import pytest
import torch
from safetensors.torch import save_file, save_model

from biotorch_assembly import assemble
from tests.checkpoints.cases import Case
from tests.helpers import assert_identical, assert_mentions, random_model, refusal, under

ATTENTION, BOLTZ = Case("openfold_template_attention"), Case("boltz_pairformer_noseq")
NAMINGS = {
    "whole model": lambda case: case.weights,
    "module": lambda case: under(case.facts["key_prefix"], case.weights),
    "ours": lambda case: case.model().state_dict(),
}


def doubled(weights):
    return {name: 2 * tensor for name, tensor in weights.items()}


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("case", [ATTENTION, BOLTZ], ids=lambda case: case.name)
@pytest.mark.parametrize(
    ("raw", "averaged"),
    [("state_dict", "ema_state_dict"), ("model", "ema"), ("model_state_dict", "shadow")],
)
def test_prefix_chooses_among_sets_of_weights(raw, averaged, case, naming, tmp_path):
    weights, file = NAMINGS[naming](case), tmp_path / "w.pt"
    moments = {"state": {0: {"exp_avg": torch.ones(3)}}}
    torch.save({raw: doubled(weights), averaged: weights, "optimizer": moments}, file)
    case.assert_runs_from(file, prefix=averaged)
    expected = doubled(dict(case.model().named_parameters()))
    assert_identical(dict(case.model(weights=file, prefix=raw).named_parameters()), expected)
    model = case.model(weights=file)
    assert_identical(dict(model.named_parameters()), expected)
    notes = " ".join(model.notes(case.inputs))
    assert_mentions(notes, f"takes {raw}, and not {averaged}", f"prefix={averaged}.")


def test_an_average_of_only_the_trained_part_is_a_set(tmp_path):
    file = tmp_path / "w.pt"
    raw = doubled(ATTENTION.weights) | BOLTZ.weights
    torch.save({"state_dict": raw, "ema_state_dict": ATTENTION.weights}, file)
    ATTENTION.assert_runs_from(file, prefix="ema_state_dict")
    assert "not ema_state_dict" in " ".join(ATTENTION.model(weights=file).notes(ATTENTION.inputs))
    assert "not ema_state_dict" in refusal(ATTENTION.model, weights=file, prefix="ema")


def test_steps_named_like_sets_of_weights_are_steps(tmp_path):
    config = {"steps": {name: {"op": "transition"} for name in ("model", "ema")}}
    model = random_model(config)
    save_file(model.state_dict(), tmp_path / "w")
    assert_identical(assemble(config, weights=tmp_path / "w").state_dict(), model.state_dict())


def test_a_set_is_chosen_with_its_block_and_for_inner_steps(tmp_path, cli):
    weights, file = ATTENTION.weights | BOLTZ.weights, tmp_path / "w.pt"
    wrapped = {f"module.{name}": x for name, x in weights.items()} | {"n_averaged": torch.ones(())}
    torch.save({"state_dict": doubled(weights), "swa": wrapped}, file)
    ATTENTION.assert_runs_from(file, prefix=f"swa.{ATTENTION.facts['key_prefix']}")
    model = assemble(
        {"steps": {"a": {"pipeline": "boltz2_pair_stack"}}}, weights=file, prefix="swa"
    )
    BOLTZ.assert_matches(model(BOLTZ.inputs))
    assert "sets of weights: state_dict, swa" in cli("inspect", str(file)).printed


def test_a_tensor_that_save_model_stored_once_serves_both_names(tmp_path):
    module = torch.nn.ModuleDict({f"linear_{x}": torch.nn.Linear(4, 4, x == "o") for x in "qkvo"})
    module["linear_v"].weight = module["linear_k"].weight
    save_model(torch.nn.ModuleDict({"mha": module}), tmp_path / "w")
    model = assemble("template_pair_attention", weights=tmp_path / "w", heads=2)
    for parameter in (model.w_k, model.w_v):
        assert_identical(parameter.flatten(1), module["linear_k"].weight.T)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_pickle_protocol_is_read_or_named(protocol, zipped, tmp_path):
    file = tmp_path / "w.pt"
    torch.save(
        ATTENTION.weights, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped
    )
    if protocol == 3:
        ATTENTION.assert_runs_from(file)
    else:
        assert f"pickle protocol {protocol}," in refusal(ATTENTION.model, weights=file)
