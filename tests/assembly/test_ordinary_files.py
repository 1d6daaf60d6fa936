"""Files as people save them give the result of clean ones, and bad ones a message."""

import contextlib
import json

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from biotorch_assembly import AssemblyError, assemble
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.shipped import op_configs, pipeline_configs
from tests.checkpoints.cases import Case
from tests.helpers import assert_identical, assert_mentions, random_model, refusal

CASES = [Case("openfold_template_embedder"), Case("esmfold2_atom_decoder")]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs(case, tensors, save=save_file, name="x"):
    save({key: tensor.contiguous() for key, tensor in tensors.items()}, name)
    model = case.model(inputs=name)
    return model(model.load_inputs())


@each_case
def test_no_batch_axis(case):
    first = {name: tensor[0] for name, tensor in case.inputs.items()}
    expected = outputs(case, {name: tensor[None] for name, tensor in first.items()})
    assert_identical(outputs(case, first), expected)
    assert_identical(case.model()(first), expected)
    assert_mentions(case.model().notes(first)[0], "no batch axis")


def test_one_tensor_short_of_an_axis_is_a_mistake():
    inputs = CASES[0].inputs
    message = refusal(CASES[0].model(), inputs | {"query": inputs["query"][0]})
    assert_mentions(message, "query must have 4 axes")


@each_case
@pytest.mark.parametrize(
    ("name", "save"), [("x.pt", torch.save), ("x.npz", lambda t, file: numpy.savez(file, **t))]
)
def test_other_formats(case, name, save):
    assert_identical(outputs(case, case.inputs, save, name), outputs(case, case.inputs))


@each_case
@pytest.mark.parametrize("mask_dtype", [torch.float16, torch.float64, torch.uint8, torch.int64])
def test_other_dtypes(case, mask_dtype):
    widths = [torch.float16, torch.bfloat16, torch.float32]
    stored = {
        name: t.to({torch.bool: mask_dtype, torch.int64: torch.int32}.get(t.dtype, widths[n % 3]))
        for n, (name, t) in enumerate(case.inputs.items())
    }
    clean = {name: stored[name].to(tensor.dtype) for name, tensor in case.inputs.items()}
    assert_identical(outputs(case, stored), outputs(case, clean))


def test_swapped_and_transposed_files():
    model = random_model("transition")
    save_file(model.load_inputs(), "x")
    save_file(dict(model.state_dict()), "w")
    assert_mentions(refusal(assemble, "transition", inputs="w", weights="x"), "swapped")
    save_file(model.state_dict() | {"w_up": model.w_up.data.T.contiguous()}, "w")
    assert_mentions(refusal(assemble, "transition", weights="w"), "w_up", "transposed")


YAML = "steps:\n  a:\n    op: transition  # the only one\n    eps: 1e-7\n    add: {update: pair}\n"
JSON = json.dumps(
    {"steps": {"a": {"op": "transition", "eps": 1e-7, "add": {"update": "pair"}}}}, indent=2
)


@pytest.mark.parametrize(("name", "text"), [("c.yaml", YAML), ("c.json", JSON)])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("  ", "\t").encode(),
        lambda text: text.replace(": ", ":\t").replace("\n", "\t\r\n").encode(),
    ],
)
def test_configs_as_editors_save_them(name, text, save, tmp_path):
    (tmp_path / name).write_bytes(save(text))
    assert load_config(name).document() == load_config(json.loads(JSON)).document()


def doubling(line):
    return "a0: &a0 {x: 1}\n" + "\n".join(
        f"a{n + 1}: &a{n + 1} {line.format(n)}" for n in range(40)
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.yaml", doubling("[*a{0}, *a{0}]"), "aliases"),
        ("c.yaml", doubling("{{<<: [*a{0}, *a{0}]}}"), "aliases"),
        ("c.yaml", "steps: &s {a: {steps: *s}}", "contains itself"),
        ("c.yaml", "steps:\n\ta:\n    op: transition", "line 2"),
        ("c.json", '{"a":' * 150 + "1" + "}" * 150, "100 deep"),
        ("c.json", "[" * 100_000, "100 deep"),
        ("c.json", "{}" + " " * 8_000_000, "8 MB"),
    ],
    ids=lambda value: value[:12],
)
def test_configs_past_a_limit(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    assert_mentions(refusal(load_config, name), name, cause)


def test_a_mapping_that_contains_itself():
    config = {"steps": {}}
    config["steps"]["a"] = config
    assert_mentions(refusal(assemble, config), "contains itself")


SHIPPED = [
    read_document(file)[0] for file in [*op_configs().values(), *pipeline_configs().values()]
]
WORDS = st.sampled_from(
    [
        "op",
        "pipeline",
        "steps",
        "weights",
        "prefix",
        "masks",
        "read",
        "write",
        "add",
        "repeat",
        "shared",
        "example",
        "shortcuts",
        "published",
        "unless_supplied",
        "outputs",
        "inputs",
        "source",
        "of",
        "heads",
        "radius",
        "pair",
        "pair_mask",
        "update",
        "random",
        "all",
        "auto",
        "not",
        "and",
        "first",
        "window",
        "outer",
        "transition",
        "pair_trunk",
        "layers",
        "templates",
        "a.b",
        "0",
        "",
        "\x00",
        "~",
        "${x}",
    ]
)
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.sampled_from([-1, 0, 1, 2, 2**70, 0.5, float("nan")]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
)
@given(st.sampled_from(SHIPPED), st.data())
def test_a_damaged_config_raises_only_our_error(shipped, data):
    config = json.loads(json.dumps(shipped))
    for _ in range(data.draw(st.integers(1, 2))):
        place = config
        while isinstance(
            place.get(key := data.draw(st.sampled_from(list(place) or ["op"]) | WORDS)), dict
        ) and data.draw(st.integers(0, 4)):
            place = place[key]
        place[key] = data.draw(VALUES)
    with contextlib.suppress(AssemblyError):
        model = assemble(config, inputs="random", weights="random")
        assert model(model.load_inputs())
