"""Where parameters come from, and a pipeline as a torch module."""

import copy
import pickle

import pytest
import torch
from safetensors.torch import load_file, save_file

from biotorch_assembly import assemble
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.plan import plan_run
from biotorch_assembly.files.shipped import op_configs, pipeline_configs
from tests.helpers import (
    EXAMPLES,
    MODEL,
    assert_identical,
    assert_mentions,
    random_model,
    refusal,
    under,
)

TRUNK = EXAMPLES / "trunk.safetensors"
RESIDUAL = {"op": "transition", "add": {"update": "pair"}}


def saved(model, file):
    save_file(model.state_dict(), file)
    return file


@pytest.mark.parametrize(
    ("fields", "sets", "note"),
    [({}, 4, None), ({"repeat": 2}, 2, "first 2 of 4"), ({"shared": True}, 1, "first 1 of 4")],
)
def test_the_file_decides_the_depth_unless_the_config_takes_fewer(fields, sets, note):
    model = assemble({"pipeline": "pair_trunk", "weights": TRUNK, **fields})
    expected = {name: tensor for name, tensor in load_file(TRUNK).items() if int(name[0]) < sets}
    assert_identical(dict(model.named_parameters()), under("0." * ("shared" in fields), expected))
    notes = [line for line in model.notes(model.load_inputs()) if TRUNK.name in line]
    assert [note in line for line in notes] == [True] * bool(note)


def test_more_rounds_than_the_file_holds_are_refused():
    message = refusal(assemble, MODEL, steps={"trunk": {"repeat": 5}})
    assert_mentions(message, "steps.trunk.repeat=5", "trunk.safetensors holds 4")


def test_one_stored_set_repeats_only_when_shared(tmp_path):
    file = saved(random_model(RESIDUAL), tmp_path / "w.safetensors")
    assert "shared=true" in refusal(assemble, RESIDUAL, weights=file, repeat=2)
    once = assemble(RESIDUAL, weights=file, repeat=1)
    twice = assemble(RESIDUAL, weights=file, repeat=2, shared=True)
    tensors = once.load_inputs()
    assert_identical(twice(tensors), once(once(tensors)))


@pytest.mark.parametrize("config", [MODEL, "msa_to_pair", "atom_encoder_decoder", "transition"])
def test_saved_parameters_load_back_over_the_steps_own_files(tmp_path, config):
    model = assemble(config, weights="random", seed=3)
    loaded = assemble(config, weights=saved(model, tmp_path / "w.safetensors"))
    assert_identical(loaded.state_dict(), model.state_dict())
    tensors = model.load_inputs()
    assert_identical(loaded(tensors), model(tensors))


def test_a_steps_own_file_wins_beside_the_pipelines(tmp_path):
    other = assemble(MODEL, weights="random")
    file = saved(other, tmp_path / "w.safetensors")
    model = assemble(MODEL, weights=file, steps={"trunk": {"weights": TRUNK}})
    assert_identical(under("trunk.", dict(model.named_parameters())), load_file(TRUNK))
    assert_identical(*(under("templates.", each.state_dict()) for each in (model, other)))
    assert_mentions(" ".join(model.notes(model.load_inputs())), "Not used from", "trunk.0.")


def test_a_file_that_no_step_would_read_is_refused():
    config = {"weights": TRUNK, "steps": {"a": {**RESIDUAL, "weights": "random"}}}
    assert "No parameter is taken from" in refusal(assemble, config)


def test_example_parameters_come_with_a_warning_and_never_serve_own_inputs():
    with pytest.warns(UserWarning, match="untrained"):
        assemble("template_pair_attention")
    own = EXAMPLES / "target.safetensors"
    assert "weights=random" in refusal(assemble, "template_pair_attention", inputs=own)


def test_random_draws_depend_on_seed_and_name_alone():
    state = torch.get_rng_state()
    alone = random_model({"steps": {"b": RESIDUAL}}).state_dict()
    both = random_model({"steps": {"a": RESIDUAL, "b": RESIDUAL}}, dtype="float64").state_dict()
    reseeded = random_model({"steps": {"b": RESIDUAL}}, seed=1).state_dict()
    for name, tensor in alone.items():
        assert tensor.all()
        assert_identical(both[name], tensor.double())
        assert not both[name].equal(both["a" + name[1:]])
        assert not reseeded[name].equal(tensor)
    assert_identical(torch.get_rng_state(), state)


def test_one_model_serves_other_lengths_and_dtypes():
    model = random_model("pair_trunk")
    pair = model.load_inputs()["pair"]
    short = torch.cat([pair, -pair])[:, :5, :5]
    expected = model({"pair": short, "name": "1abc"})["pair"]
    assert model({"pair": pair})["pair"].shape == pair.shape
    assert_mentions(refusal(model, {"pair": pair[..., :7]}), "axis C", "7", "32")
    got = model.to(torch.float64)({"pair": short.double()})["pair"]
    torch.testing.assert_close(got, expected.double(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_equal_and_independent(duplicate):
    model = assemble(MODEL)
    tensors = model.load_inputs()
    expected = model(tensors)
    twin = duplicate(model)
    model.load_state_dict({name: 2 * tensor for name, tensor in model.state_dict().items()})
    assert not model(tensors)["pair"].equal(expected["pair"])
    assert_identical(twin(tensors), expected)


def test_a_step_may_be_named_like_a_method_of_the_module():
    model = random_model({"steps": {"train": RESIDUAL, "forward": RESIDUAL}})
    model.train()(model.load_inputs())["pair"].sum().backward()
    assert dict(model.named_parameters())["train.w_up"].grad.any()


def test_a_shared_set_cannot_tell_its_depth(tmp_path):
    model = assemble("pair_trunk", weights=TRUNK, shared=True)
    file, tensors = saved(model, tmp_path / "w.safetensors"), model.load_inputs()
    assert "shared needs repeat" in refusal(assemble, "pair_trunk", weights=file, shared=True)
    loaded = assemble("pair_trunk", weights=file, shared=True, repeat=4)
    assert_identical(loaded(tensors), model(tensors))


def test_an_inner_file_serves_repeated_rounds_only_if_they_are_shared(tmp_path):
    file = saved(random_model(RESIDUAL), tmp_path / "w.safetensors")
    trunk = {"steps": {"transition": {"weights": file}}}
    assert "steps.trunk.shared=true" in refusal(assemble, MODEL, steps={"trunk": trunk})
    model = assemble(MODEL, steps={"trunk": {**trunk, "shared": True}})
    assert_identical(under("trunk.transition.", model.state_dict()), load_file(file))


def test_a_step_without_parameters_is_told_to_name_its_own():
    assert "steps.new.weights=random" in refusal(assemble, MODEL, steps={"new": RESIDUAL})


@pytest.mark.parametrize("name", [*pipeline_configs(), *op_configs()])
def test_random_parameters_fit_the_random_inputs(name):
    planned = plan_run(
        load_config(name, {"inputs": "random", "weights": "random"})
    ).parameter_shapes
    drawn = dict(random_model(name).named_parameters())
    assert {n: t.shape for n, t in drawn.items()} == planned
