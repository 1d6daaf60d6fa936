"""An op may have an option or a size named `steps`, as a sampler has."""

import json

import pytest
from jsonschema import Draft202012Validator

from biotorch_assembly import assemble, register_op, signature
from biotorch_assembly.assembly.config.json_schema import json_schema
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.ops.declare.declaration import REGISTERED
from tests.helpers import assert_identical, assert_mentions, random_model, refusal

NESTED = {"steps": {"sampler": {"op": "sampler", "steps": 3}}}


@pytest.fixture(autouse=True)
def _sampler():
    tensors = signature(activations={"x": "B K"}, parameters={"w": "K"}, outputs={"y": "B K"})

    @register_op(tensors, sizes={"batch": "B", "channels": "K"})
    def sampler(activations, parameters, steps: int = 2, order: int = 1):
        return activations["x"] * parameters["w"] * steps**order

    @register_op(tensors, sizes={"batch": "B", "steps": "K"})
    def sized(activations, parameters):
        return activations["x"] * parameters["w"]

    yield
    del REGISTERED["sampler"], REGISTERED["sized"]


def test_in_a_config_its_document_and_its_schema():
    validator = Draft202012Validator(json_schema())
    for config in (NESTED, {"op": "sampler", "steps": 3, "order": 2}, {"op": "sized", "steps": 3}):
        document = json.loads(json.dumps(load_config(config).document()))
        assert list(load_config(document).root.walk())[-1].fields.steps == 3
        assert validator.is_valid(config)
    assert not validator.is_valid({"op": "sampler", "steps": {"a": {"op": "linear"}}})
    assert not validator.is_valid({"op": "linear", "steps": 3})
    assert random_model("sized", batch=1, example={"steps": 7}).w.shape == (7,)


def test_overrides_swaps_and_a_shortcut():
    def sampler(config, overrides):
        return list(load_config(config, overrides).root.walk())[-1]

    assert sampler(NESTED, {"steps": {"sampler": {"steps": 9}}}).options["steps"] == 9
    assert sampler(NESTED, {"steps": {"sampler": {"steps": None}}}).options["steps"] == 2
    assert sampler("pair_trunk", {"op": "sampler", "steps": 9}).options["steps"] == 9
    assert sampler(NESTED, {"op": "sampler"}).options["steps"] == 2
    assert (
        sampler(NESTED, {"steps": {"sampler": {"pipeline": "pair_trunk"}}}).op.name == "transition"
    )
    shortcut = NESTED | {"shortcuts": {"steps": ["sampler"]}}
    assert sampler(shortcut, {}).options["steps"] == 3
    assert sampler(shortcut, {"steps": 9}).options["steps"] == 9


def test_mistakes():
    assert_mentions(refusal(load_config, "sampler", {"steps": "many"}), "steps:", "valid integer")
    assert_mentions(refusal(load_config, "linear", {"steps": 3}), "no such option", "sampler")
    assert_mentions(refusal(load_config, NESTED, {"steps": 3}), "steps: Write a mapping")


def test_it_travels_with_the_parameters():
    model = random_model("sampler", steps=5, batch=1, channels=2)
    tensors = model.load_inputs()
    assert_identical(assemble("sampler", weights=model.state_dict())(tensors), model(tensors))


def test_runs_sweeps_and_diffs(cli, run, tmp_path):
    words = ["inputs=random", "weights=random"]
    sizes = ["batch=1", "channels=2"]
    once = run("op=sampler", "steps=1", *words, *sizes).outputs["y"]
    assert_identical(run("op=sampler", "steps=4", *words, *sizes).outputs["y"], 4 * once)
    (tmp_path / "c.json").write_text(json.dumps(NESTED))
    sizes = [f"steps.sampler.{size}" for size in sizes]
    outcome = cli("-m", "config=c.json", "steps.sampler.steps=1,20", *words, *sizes, "out=s")
    assert (outcome.code, outcome.error) == (0, "")
    assert_mentions(cli("diff", "s/0", "s/1").printed, "steps.sampler.steps", "20")
    assert cli("replay", "s/1").code == cli("report", "s").code == 0
    assert cli("-m", "op=sized", "steps=1,2", "batch=1", *words, "out=t").code == 0
    assert cli("report", "t").code == 0
