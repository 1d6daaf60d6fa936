"""Reading configs: formats, layers, and every kind of mistake."""

import json

import numpy
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra

from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.config.sources import describe
from biotorch_assembly.files.shipped import op_configs, pipeline_configs
from tests.helpers import EXAMPLES, MODEL, ROOT, assert_mentions, refusal

ONE_OP = {"op": "template_pair_attention", "mode": "mean", "mean_eps": 1e-7, "heads": 2}
YAML = "op: template_pair_attention\nmode: mean\nmean_eps: 1e-7\nheads: 2\n"


def written(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(ONE_OP, indent="\t")),
        ("a.json", json.dumps(ONE_OP, indent=1).replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.json", json.dumps(ONE_OP).encode("utf-16")),
        ("a.json", json.dumps({"$schema": "schema.json", **ONE_OP})),
        ("a.yaml", YAML),
        ("a.YML", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
    ],
)
def test_files_as_people_save_them_say_the_same(tmp_path, name, text):
    assert load_config(written(tmp_path, name, text)).document() == load_config(ONE_OP).document()


def test_all_mistakes_come_together_each_with_its_place(tmp_path):
    file = written(
        tmp_path,
        "bad.json",
        """{"seed": "one", "outptus": ["pair"], "steps": {
            "a": {"op": "transition", "eps": NaN, "eps": 1, "bias": 1, "chanels": 4},
            "b": {"op": "transiton"},
            "c": {"op": "transition", "read": {"piar": "z"}, "add": {"update": "a.update"}},
            "d": {"op": "transition", "masks": {"pair_mask": {"source": "band", "max": 1.5}}},
            "e.f": {"op": "transition"}, "g": 3, "h": {"op": "transition", "seed": 1}}}""",
    )
    expected = {
        "seed": "valid integer",
        "outptus": "Did you mean outputs?",
        "steps.a.eps": "Duplicate key",
        "steps.a.bias": "valid boolean",
        "steps.a.chanels": "Did you mean channels?",
        "steps.b.op": "Did you mean transition?",
        "steps.c.read.piar": "Did you mean pair?",
        "steps.c.add.update": "without dots",
        "steps.d.masks.pair_mask.max": "valid integer",
        "steps.e.f": "name is a letter",
        "steps.g": "is a mapping",
        "steps.h.seed": "top level",
    }
    lines = [line.split(": ", 2) for line in refusal(load_config, file).splitlines()]
    assert {line[0] for line in lines} == {str(file)}
    messages = {place: message for _, place, message in lines}
    assert messages.keys() == expected.keys()
    for place, words in expected.items():
        assert words in messages[place]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yaml", "op: transition\neps: 1.0\neps: 2.0\n", "eps: Duplicate key"),
        ("a.json", '{"op": "transition", "eps": NaN}', "finite"),
        ("a.json", '{"op": "transition",}', "line 1 column"),
        ("a.json", '{"steps": {"training": {"op": "linear"}}}', "Rename it"),
        ("a.json", '{"op": "linear", "masks": {"mask": "first"}}', "mask.count: This key is"),
        ("a.json", "[]", "must hold a mapping"),
        ("a.yaml", "# later\n", "must hold a mapping"),
        ("a.yaml", "", "is empty"),
        ("a.json", "", "is empty"),
        ("a.yaml", "steps: &s {a: {steps: *s}}", "cannot be parsed"),
        ("a.json", '{"op": "transition", "pipeline": "pair_trunk"}', "not both"),
        ("a.json", '{"op": "pair_trunk"}', "Say pipeline=pair_trunk"),
        ("a.json", '{"op": ["transition"]}', "Expected a name"),
        ("a.json", '{"op": "transition", "steps": {"a": {}}}', "has no steps"),
        ("a.json", '{"steps": [{"op": "transition"}]}', "steps: Write a mapping"),
        ("a.json", '{"steps": {"a": {"pipeline": "a.json"}}}', "a.json includes itself"),
        ("a.json", '{"pipeline": "pair_trunk", "masks": {"pair_msk": "all"}}', "pair_mask?"),
        ("a.json", '{"pipeline": "pair_trunk", "steps": {"transiton": null}}', "transition?"),
        ("a.json", '{"op": "transition", "haeds": null}', "haeds: Unknown key"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, name, text, words):
    assert_mentions(refusal(load_config, written(tmp_path, name, text)), name, words)


@pytest.mark.parametrize(
    "text",
    [
        "op: transition\nout: ${oc.env:SECRET}\n",
        "op: transition\nhydra: {callbacks: {x: {_target_: os.mkdir, path: ran}}}\n",
        "op: !!python/object/apply:os.mkdir [ran]\n",
        "op: os.mkdir\n",
    ],
)
def test_a_file_cannot_run_code_or_read_the_environment(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SECRET", "hunter2")
    assert "hunter2" not in refusal(load_config, written(tmp_path, "a.yaml", text))
    assert not (tmp_path / "ran").exists()


def test_paths_follow_the_file_or_the_working_directory_where_they_were_written(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, "parts/block.yaml", "op: transition\nweights: w.safetensors\nseed: 5")
    steps = {"a": {"pipeline": "../parts/block.yaml"}, "b": {"op": "transition"}}
    written(tmp_path, "models/m.json", json.dumps({"inputs": "x", "out": "o", "steps": steps}))
    config = load_config("models/m.json", {"steps": {"b": {"weights": ["u", "v"]}}})
    assert config.settings.inputs == [str(tmp_path / "models/x")]
    assert config.settings.out == str(tmp_path / "models/o")
    assert config.settings.seed == 0
    assert config.root.steps["a"].fields.weights == [str(tmp_path / "parts/w.safetensors")]
    assert config.root.steps["b"].fields.weights == [str(tmp_path / "u"), str(tmp_path / "v")]


def test_swapping_an_op_drops_its_options_and_keeps_its_wiring():
    swap = {"steps": {"templates": {"op": "template_pair_cross_attention"}}}
    fields = load_config(MODEL, swap).root.steps["templates"].fields
    assert (fields.heads, fields.read, fields.add) == (None, {"query": "pair"}, {"update": "pair"})
    assert fields.weights == [str(EXAMPLES / "templates.safetensors")]
    same = {"steps": {"templates": {"op": "template_pair_attention"}}}
    assert load_config(MODEL, same).root.steps["templates"].fields.heads == 4


def test_options_in_a_file_without_an_op_reach_the_op_named_later():
    config = load_config({"mode": "mean"}, {"op": "template_pair_attention"})
    assert config.root.options["mode"] == "mean"


def test_steps_inside_a_named_pipeline_are_set_removed_and_appended():
    inner = {"tri_mul_in": None, "transition": {"bias": False}, "norm": {"op": "layer_norm"}}
    trunk = load_config(MODEL, {"steps": {"trunk": {"steps": inner}}}).root.steps["trunk"]
    assert list(trunk.steps) == [
        "tri_mul_out",
        "tri_att_start",
        "tri_att_end",
        "transition",
        "norm",
    ]
    assert trunk.steps["transition"].options["bias"] is False


def test_a_swap_drops_the_wiring_of_tensors_that_only_the_old_op_had():
    fields = (
        load_config(MODEL, {"steps": {"templates": {"op": "transition"}}})
        .root.steps["templates"]
        .fields
    )
    assert (fields.read, list(fields.masks), fields.add) == ({}, ["pair_mask"], {"update": "pair"})


def test_misnamed_tensors_are_reported_beside_other_mistakes():
    config = {"op": "transition", "epss": 1, "read": {"piar": "x"}, "masks": {"pairmask": "all"}}
    assert_mentions(refusal(load_config, config), "epss:", "read.piar:", "masks.pairmask:")
    assert_mentions(refusal(load_config, {"steps": [1], "foo": 1}), "steps: Write", "foo:")


def test_python_values_mean_what_their_names_would():
    typed = {"dtype": torch.float64, "device": torch.device("cpu"), "seed": numpy.int64(3)}
    written = {"dtype": "float64", "seed": 3}
    assert load_config("linear", typed).document() == load_config("linear", written).document()


def test_an_override_reaches_into_a_list():
    both = {"source": "and", "of": ["all", {"source": "band", "max": 2}]}
    config = {"op": "transition", "masks": {"pair_mask": both}}
    fields = load_config(config, {"masks": {"pair_mask": {"of": {"1": {"max": 3}}}}}).root.fields
    assert describe(fields.masks["pair_mask"]) == "{source:and,of:[all,{source:band,max:3}]}"


def test_a_mask_source_is_changed_field_by_field_or_replaced_whole():
    def mask(change):
        config = load_config(MODEL, {"steps": {"templates": {"masks": {"template_mask": change}}}})
        return config.root.steps["templates"].fields.masks["template_mask"].model_dump()

    assert mask({"count": 3}) == {"source": "first", "count": 3}
    assert mask({"source": "chosen", "indices": [1]}) == {"source": "chosen", "indices": [1]}


@pytest.mark.parametrize("source", [MODEL, *op_configs(), *pipeline_configs()])
def test_the_resolved_document_loads_as_itself(source):
    document = json.loads(json.dumps(load_config(source).document()))
    assert load_config(document).document() == document


@pytest.mark.parametrize("name", op_configs())
def test_an_op_config_repeats_the_defaults_of_its_function(name):
    step = load_config(name).root
    assert step.options == vars(step.op.options_model())
    assert not any(getattr(step.fields, size) for size in step.op.sizes)


def test_another_hydra_app_can_compose_the_op_configs():
    with initialize_config_dir(str(ROOT / "configs"), version_base="1.3"):
        hydra = GlobalHydra.instance().hydra
        composed = compose("config", ["op=transition", "activation=swiglu", "+outputs=[update]"])
        assert load_config(composed).root.options["activation"] == "swiglu"
        assert GlobalHydra.instance().hydra is hydra


def test_a_pipeline_reads_what_its_rounds_start_from_or_slice():
    rounds = {"pipeline": "pair_trunk", "initial": {"pair": "z0"}, "per_round": {"t": "levels"}}
    read = {"z0": "a", "levels": "b"}
    assert load_config({"steps": {"a": rounds}, "read": read}).root.fields.read == read
    assert load_config(rounds | {"read": read}).root.fields.read == read
    zeros = {"pipeline": "pair_trunk", "initial": {"pair": "zeros"}, "read": {"zeros": "a"}}
    assert "no such tensor" in refusal(load_config, zeros)
