"""What `make generated` writes is current."""

import json

import pytest
import torch
from jsonschema import Draft202012Validator
from safetensors.torch import load_file

from biotorch_assembly.assembly.config.json_schema import json_schema
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.shipped import op_configs, pipeline_configs
from scripts.example_tensors import example_files
from scripts.op_reference import reference
from tests.helpers import MODEL, ROOT

SCHEMA = json.loads((ROOT / "configs/schema.json").read_text(encoding="utf-8"))


def test_the_example_tensors_come_from_the_seed():
    for name, tensors in example_files().items():
        torch.testing.assert_close(load_file(ROOT / name), dict(tensors))


def test_the_op_reference_is_current():
    assert (ROOT / "docs/ops.md").read_text(encoding="utf-8") == reference() + "\n"


def test_the_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    assert json_schema() == SCHEMA


@pytest.mark.parametrize("file", [MODEL, *op_configs().values(), *pipeline_configs().values()])
def test_the_schema_accepts_shipped_configs(file):
    assert list(Draft202012Validator(SCHEMA).iter_errors(read_document(file)[0])) == []


@pytest.mark.parametrize(
    ("step", "valid"),
    [
        ({"op": "transition", "masks": {"pair_mask": {"source": "not", "of": "x"}}}, True),
        ({"pipeline": "pair_trunk", "steps": {"transition": {"bias": False}, "a": None}}, True),
        ({"op": "transiton"}, False),
        ({"op": "transition", "heads": 2}, False),
        ({"op": "transition", "eps": 0}, False),
        ({"op": "transition", "pipeline": "pair_trunk"}, False),
        ({"op": "transition", "masks": {"pair_mask": {"source": "first"}}}, False),
        ({"repeat": 2}, False),
    ],
)
def test_the_schema_judges_a_step_at_the_top_and_nested(step, valid):
    validator = Draft202012Validator(SCHEMA)
    assert [validator.is_valid(config) for config in (step, {"steps": {"a": step}})] == [valid] * 2
