"""What the tests of configs, pipelines and the command line share."""

from pathlib import Path

import pytest
import torch

from biotorch_assembly import AssemblyError, assemble

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
MODEL = EXAMPLES / "model.json"


def random_model(config, **overrides):
    return assemble(config, **{"inputs": "random", "weights": "random", **overrides})


def under(prefix, tensors):
    """The tensors whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def outer(residue_mask):
    return residue_mask[:, :, None] & residue_mask[:, None, :]


def refusal(function, *arguments, **keywords):
    with pytest.raises(AssemblyError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)


def assert_mentions(text, *parts):
    assert [part for part in parts if part not in text] == [], text


def assert_identical(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
