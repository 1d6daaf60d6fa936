"""A model that is saved and loaded again is the same model."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from biotorch_assembly import assemble
from tests.checkpoints.cases import CASES, Case
from tests.helpers import EXAMPLES, assert_identical, assert_mentions, random_model, refusal, under

INCOMING = Case("openfold_triangle_multiplication_incoming")
ROUTES = {
    "safetensors": lambda model, file: save_file(model.state_dict(), file),
    "save": lambda model, file: model.save(file),
    "wrapped and cast": lambda model, file: torch.save(
        {"state_dict": {name: (x.double() + x) / 2 for name, x in model.state_dict().items()}}, file
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_published_block_comes_back_with_its_options(case, route, tmp_path):
    ROUTES[route](case.model(), tmp_path / "w")
    config = {key: value for key, value in case.config.items() if key != "radius"}
    loaded = assemble(config, weights=tmp_path / "w", dtype="float32")
    case.assert_matches(case.results(loaded))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("triangle_attention", {"node": "ending", "eps": 0.25}),
        ("pair_trunk", {"repeat": 2, "steps": {"tri_mul_in": {"direction": "outgoing"}}}),
        ("esmfold2_atom_decoder", {"radius": 2, "uid_pairs": 1, "spatial_base": 1.5}),
    ],
)
def test_options_that_the_user_set_come_back(config, options, route, tmp_path):
    model = random_model(config, **options)
    ROUTES[route](model, tmp_path / "w")
    tensors = model.load_inputs()
    loaded = assemble(config, weights=tmp_path / "w", dtype="float32")
    assert_identical(loaded(tensors), model(tensors))
    usual = random_model(config, repeat=options.get("repeat"))(tensors)
    assert not any(usual[name].equal(x) for name, x in loaded(tensors).items())


def test_one_step_of_a_saved_pipeline_keeps_its_options(tmp_path):
    model = random_model({"steps": {"a": {"op": "triangle_attention", "node": "ending"}}})
    tensors = model.load_inputs()
    save_file(model.a.state_dict(), tmp_path / "part")
    save_file(model.state_dict(), tmp_path / "whole")
    for keys in ({"weights": tmp_path / "part"}, {"weights": tmp_path / "whole", "prefix": "a"}):
        assert_identical(assemble("triangle_attention", **keys)(tensors), model(tensors))


def test_options_that_a_shipped_pipeline_sets_stay_with_its_step(tmp_path):
    model = random_model("pair_trunk", outputs=["0.tri_mul_in.update"], steps={"tri_mul_out": None})
    save_file(model.get_submodule("0.tri_mul_in").state_dict(), tmp_path / "w")
    tensors = model.load_inputs()
    got = assemble("triangle_multiplication", weights=tmp_path / "w")(tensors)["update"]
    assert_identical(got, model(tensors)["0.tri_mul_in.update"])


def test_a_trunks_step_is_known_by_its_name_in_a_file_without_options(tmp_path):
    trunk = EXAMPLES / "trunk.safetensors"
    save_file(under("1.tri_mul_in.", load_file(trunk)), tmp_path / "w")
    expected = assemble("triangle_multiplication", weights=tmp_path / "w", direction="incoming")
    got = assemble("triangle_multiplication", weights=trunk, prefix="1.tri_mul_in")
    assert_identical(got(got.load_inputs()), expected(got.load_inputs()))


def test_an_own_step_under_such_a_name_keeps_its_own_direction(tmp_path):
    model = random_model({"steps": {"tri_mul_in": {"op": "triangle_multiplication"}}})
    save_file(model.state_dict(), tmp_path / "w")
    got = assemble("triangle_multiplication", weights=tmp_path / "w", prefix="tri_mul_in")
    assert_identical(got(model.load_inputs()), model(model.load_inputs()))


def test_load_state_dict_never_turns_one_model_into_another(tmp_path):
    model, bare = INCOMING.model(), tmp_path / "bare"
    save_file({name: x.detach() for name, x in model.named_parameters()}, bare)
    with pytest.raises(RuntimeError, match="saved with direction=incoming, but this model has"):
        assemble("triangle_multiplication", weights=bare).load_state_dict(model.state_dict())

    chosen = assemble("triangle_multiplication", weights=bare, direction="outgoing")
    before = chosen(INCOMING.inputs)
    chosen.load_state_dict(model.state_dict())
    assert_identical(chosen(INCOMING.inputs), before)

    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.load_state_dict(load_file(bare))
        outer = torch.nn.Sequential(twin)
        outer.load_state_dict(outer.state_dict())
        INCOMING.assert_matches(twin(INCOMING.inputs))


def test_rounds_that_disagree_on_an_option_are_refused(tmp_path):
    state = random_model("pair_trunk", repeat=2).state_dict()
    state |= {f"{n}.transition.eps={n + 1}": torch.empty(0) for n in range(2)}
    save_file(state, tmp_path / "w")
    assert "transition.eps more than one" in refusal(assemble, "pair_trunk", weights=tmp_path / "w")


@pytest.mark.parametrize("route", ROUTES)
def test_the_rate_of_dropout_stays_behind(route, tmp_path):
    name = "sequence_weighted_msa_attention"
    model = random_model(name, sequence_dropout=0.5)
    ROUTES[route](model, tmp_path / "w")
    tensors = model.load_inputs()
    loaded = assemble(name, weights=tmp_path / "w", dtype="float32")
    assert_identical(loaded(tensors), model.eval()(tensors))


def test_save_replaces_only_its_own_files(tmp_path):
    model = random_model("transition")
    model.save(tmp_path / "new" / "w")
    INCOMING.model().save(str(tmp_path / "new" / "w"))
    INCOMING.assert_runs_from(tmp_path / "new" / "w")
    Path(tmp_path, "text").write_text("precious")
    save_file(model.state_dict(), tmp_path / "tensors")
    for file in (tmp_path / "text", tmp_path / "tensors"):
        before = file.read_bytes()
        assert_mentions(refusal(model.save, file), "exists already")
        assert file.read_bytes() == before
