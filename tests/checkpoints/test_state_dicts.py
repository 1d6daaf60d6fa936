"""A `state_dict` in memory serves as the same tensors in a file do."""

import copy
import gc
import pickle
import weakref
from types import MappingProxyType

import pytest
import torch

from biotorch_assembly import assemble
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.pipeline import Pipeline
from biotorch_assembly.assembly.weights.binding import bind_weights
from tests.checkpoints.cases import CASES, Case
from tests.helpers import MODEL, assert_identical, assert_mentions, random_model, refusal, under

INCOMING = Case("openfold_triangle_multiplication_incoming")
FORMS = {
    "bare": lambda state: state,
    "wrapped": lambda state: {"state_dict": state, "epoch": 3, "name": "a", "lr": [0.1]},
    "two sets": lambda state: {"state_dict": state, "ema": {n: 2 * x for n, x in state.items()}},
    "bfloat16": lambda state: {name: x.bfloat16() for name, x in state.items()},
    "float64": lambda state: {name: x.double() for name, x in state.items()},
    "arrays": lambda state: {name: x.numpy() for name, x in state.items()},
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_upstreams_names_and_ours_with_their_options(case):
    case.assert_runs_from(case.weights)
    config = {key: value for key, value in case.config.items() if key != "radius"}
    case.assert_matches(case.results(assemble(config, weights=case.model().state_dict())))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("ours", [True, False])
def test_it_gives_the_model_and_the_notes_of_a_file(ours, form, tmp_path):
    weights = FORMS[form](INCOMING.model().state_dict() if ours else INCOMING.weights)
    torch.save(weights, file := tmp_path / "w.pt")
    got, expected = (INCOMING.model(weights=source) for source in (weights, file))
    assert_identical(got.state_dict(), expected.state_dict())
    name = "the state_dict given as weights"
    notes = "\n".join(expected.notes(expected.load_inputs()))
    notes = notes.replace(str(file), name).replace(file.name, name)
    assert "\n".join(got.notes(got.load_inputs())) == notes


def test_on_a_step_in_a_list_and_with_a_prefix(tmp_path):
    model = assemble(MODEL, steps={"trunk": {"weights": "random"}})
    state, tensors = model.state_dict(), model.load_inputs()
    trunk = under("trunk.", state)
    torch.save({n: x for n, x in trunk.items() if n[0] == "0"}, tmp_path / "first")
    rest = {n: x for n, x in trunk.items() if n[0] != "0"}
    for step in (
        {"weights": MappingProxyType(trunk)},
        {"weights": (tmp_path / "first", rest)},
        {"weights": state, "prefix": "trunk"},
    ):
        assert_identical(assemble(MODEL, steps={"trunk": step})(tensors), model(tensors))
    assert_identical(assemble(MODEL, weights=state)(tensors), model(tensors))
    message = refusal(assemble, MODEL, steps={"trunk": {"weights": [trunk, rest]}})
    assert_mentions(message, "is in both", "given as steps.trunk.weights[1]")


def test_a_step_or_a_result_may_be_named_weights():
    step = {"op": "template_pair_attention", "write": {"weights": "w"}}
    model = random_model({"steps": {"weights": step}})
    own = under("weights.", model.state_dict())
    again = assemble({"steps": {"weights": step | {"weights": own}}})
    assert_identical(again.state_dict(), model.state_dict())


def test_the_model_has_copies_and_keeps_none_of_the_callers_tensors():
    source = random_model("transition", channels=64, hidden_channels=512)
    given = {name: torch.nn.Parameter(x.clone()) for name, x in source.state_dict().items()}
    model = assemble("transition", weights=given)
    assert all(parameter.is_leaf for parameter in model.parameters())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    assert_identical(given, dict(source.state_dict()))
    assert len(pickle.dumps(model)) < 1.2 * len(pickle.dumps(source))
    memory = weakref.ref(given["w_up"].untyped_storage())
    assert memory() is not None
    del given
    gc.collect()
    assert memory() is None
    assert copy.deepcopy(model)(model.load_inputs())


def test_bound_weights_can_be_copied_before_they_are_read():
    bound = bind_weights(load_config(INCOMING.config, {"weights": INCOMING.weights}))
    for twin in (copy.deepcopy(bound), pickle.loads(pickle.dumps(bound)), bound):
        INCOMING.assert_matches(INCOMING.results(Pipeline(twin)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state: state | {"w_up": [[1.0]]}, "w_up in the state_dict given as weights must"),
        (lambda state: {"state_dict": state | {"w_up": None}}, "a tensor, not NoneType"),
        (lambda state: {"w_up": "w.safetensors"}, "a tensor, not str"),
        (lambda state: {}, "no tensor in the state_dict"),
        (lambda state: {n: x.to("meta") for n, x in state.items()}, "meta device"),
        (lambda state: {"w_up": state["w_up"]}, "which is not in the state_dict given as weights"),
        (lambda state: state | {"w_up": state["w_up"].T}, "w_up in the state_dict"),
        (lambda state: torch.nn.Linear(1, 1), "give a state_dict, not Linear"),
    ],
)
def test_mistakes(change, words):
    state = dict(random_model("transition").state_dict())
    assert words in refusal(assemble, "transition", weights=change(state))
