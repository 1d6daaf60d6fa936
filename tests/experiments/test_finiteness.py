"""NaN and Inf are traced to their file, index and step."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.cli.test_runs import INPUTS, TEMPLATE, WEIGHTS
from tests.experiments.conftest import OWN
from tests.helpers import assert_identical, assert_mentions, random_model


@pytest.fixture
def padded(own_files):
    """Inputs with NaN and Inf wherever either mask excludes a template."""
    inputs = load_file(INPUTS)
    inputs["pair_mask"][0, 0, 1] = False
    usable = inputs["template_mask"] & inputs["pair_mask"][:, None]
    save_file(inputs, "clean")
    inputs["template"][~usable] = torch.tensor([torch.nan, -torch.inf]).repeat(8)
    return inputs, usable.nonzero().tolist()


def test_what_masks_exclude_may_hold_anything(run, padded):
    save_file(padded[0], "x")
    assert_identical(run(*OWN).outputs, run(TEMPLATE, "inputs=clean", "weights=w").outputs)


@pytest.mark.parametrize(("value", "place"), [(torch.nan, 0), (torch.inf, 77), (-torch.inf, -1)])
def test_the_one_entry_that_no_mask_excludes_is_named(cli, padded, value, place):
    inputs, usable = padded
    index = [*usable[place], 3]
    inputs["template"][*index] = value
    save_file(inputs, "x")
    # The mean's ReLU would turn -inf into a plausible 0.
    assert f"template in x is {value} at {index}" in cli(*OWN, "mode=mean", "out=a").error
    assert not Path("a").exists()


def test_a_parameter_is_named(cli, own_files):
    weights = load_file(WEIGHTS)
    weights["w_k"][2, 1, 3] = torch.inf
    save_file(weights, "w")
    assert "w_k in w is inf at [2, 1, 3]" in cli(*OWN).error


def test_an_overflow_names_the_first_step(cli):
    weights = random_model("pair_trunk", repeat=3).state_dict()
    weights["1.tri_mul_in.norm_scale"] *= 1e38
    save_file(weights, "w")
    error = cli("pipeline=pair_trunk", "weights=w").error
    assert_mentions(error, "Step 1.tri_mul_in (", "first to fail", "dtype=float64")


def test_an_input_that_only_a_residual_reads_is_named(cli):
    inputs = random_model("template_to_trunk").load_inputs()
    inputs["pair"][0, 4, 2, 1] = torch.nan
    save_file(inputs, "x")
    arguments = ["pipeline=template_to_trunk", "~steps.trunk", "steps.templates.mode=mean"]
    assert "pair in x is nan at [0, 4, 2, 1]" in cli(*arguments, "inputs=x", "weights=random").error


def test_inputs_without_a_batch_axis_are_bundled_and_indexed_as_saved(cli):
    arguments = ["op=transition", "inputs=x", "weights=random"]
    pair = torch.randn(3, 3, 4)
    save_file({"pair": pair}, "x")
    assert (cli(*arguments, "bundle=true", "out=a").code, cli("replay", "a").code) == (0, 0)
    pair[2, 1, 3] = torch.nan
    save_file({"pair": pair}, "x")
    assert "pair in x is nan at [2, 1, 3]" in cli(*arguments).error
