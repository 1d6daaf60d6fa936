"""Upstream's own outputs and gradients, from upstream's names, through the public interface."""

import pytest
import torch

from biotorch_assembly import assemble
from tests.checkpoints.cases import CASES, CONFIGS, GOLDENS, ROTARY, Case
from tests.helpers import assert_identical, assert_mentions, refusal

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
ATOM_CASES = [case for case in CASES if "atom" in case.name]


def test_no_fixture_is_left_out():
    assert {folder.name for folder in GOLDENS.iterdir() if folder.is_dir()} == CONFIGS.keys()


@each_case
@each_dtype
def test_values_and_gradients(case, dtype):
    results = case.results(case.model(dtype=dtype))
    assert results.keys() == case.expected.keys() - {"grad.ref_pos"}
    case.assert_matches(results)


@pytest.mark.parametrize("case", ATOM_CASES, ids=lambda case: case.name)
@each_dtype
def test_rotary_tables_are_built_when_absent(case, dtype):
    results = case.results(case.model(dtype=dtype, **ROTARY), without=["rope_cos", "rope_sin"])
    assert "grad.ref_pos" in results
    case.assert_matches(results)


def test_one_rotary_table_is_refused():
    case = ATOM_CASES[0]
    assert_mentions(refusal(case.results, case.model(), ["rope_sin"]), "rope_cos", "rope_sin")


@each_case
def test_the_command_line(case, run):
    outputs = run(*case.words()).outputs
    case.assert_matches({name: outputs[name] for name in case.facts["comparable"]})


@each_case
def test_a_converted_block_needs_no_options(case, cli):
    assert cli("convert", *case.words(inputs=None, out="own.safetensors")).code == 0
    dropped = {key: None for key in ("heads", "radius") if key in case.config}
    converted = case.model(weights="own.safetensors", **dropped)
    assert_identical(case.results(converted), case.results(case.model()))


@each_case
def test_the_manifests_config_runs_again(case, run):
    first = run(*case.words())
    model = assemble(first.manifest["config"])
    with torch.no_grad():
        assert_identical(model(model.load_inputs()), first.outputs)


@pytest.mark.parametrize(
    "name", ["boltz_pairformer_noseq", "openfold_template_embedder", "esmfold2_atom_decoder"]
)
def test_the_check_can_fail(name):
    case = Case(name)
    model = case.model()
    next(model.parameters()).data.mul_(1.01)
    with pytest.raises(AssertionError):
        case.assert_matches(case.results(model))
