"""The names, signatures, keys and return types that the four primitives promise."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import biotorch_assembly
from tests.ops.agreement import assert_agree
from tests.ops.calls import random_call
from tests.ops.modes import BUILT_IN, each_mode

SIGNATURES = {
    "template_pair_cross_attention": "(activations, parameters, masks)",
    "template_pair_attention": "(activations, parameters, masks, mode='attention', mean_eps=1e-07)",
    "sequence_weighted_msa_attention": (
        "(activations, parameters, masks, eps=1e-05, sequence_dropout=0.0)"
    ),
    "esmfold2_atom_attention_decoder": (
        "(activations, parameters, masks, structure, eps=1e-05, radius=-1)"
    ),
}
TEMPLATE_ATTENTION_KEYS = ["query template", "w_q w_k w_v w_out b_out", "template_mask pair_mask"]
KEYS = {
    "template_pair_cross_attention": TEMPLATE_ATTENTION_KEYS,
    "template_pair_attention-mode=attention": TEMPLATE_ATTENTION_KEYS,
    "template_pair_attention-mode=mean": ["template", "w_mean b_mean", "template_mask pair_mask"],
    "sequence_weighted_msa_attention": [
        "features bias_features",
        "norm_scale norm_bias bias_norm_scale bias_norm_bias w_sequence_q w_sequence_k "
        "b_sequence_q b_sequence_k w_q w_k w_v w_gate b_gate w_bias w_out b_out",
        "sequence_keep",
    ],
    "esmfold2_atom_attention_decoder": [
        "atom condition token rope_cos rope_sin",
        "w_token w_mod w_q w_k w_v w_value_gate w_attention_out w_ff_gate w_ff_up w_ff_out "
        "readout_scale readout_bias w_readout",
        "valid token_valid window_mask",
        "atom_to_token key_index",
    ],
}


def test_every_built_in_op_is_exported():
    assert BUILT_IN.keys() <= set(biotorch_assembly.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    arguments = inspect.signature(getattr(biotorch_assembly, name)).parameters.values()
    bare = inspect.Signature(
        [argument.replace(annotation=argument.empty) for argument in arguments]
    )
    assert str(bare) == SIGNATURES[name]


@each_mode(lambda mode: mode.op.name in SIGNATURES)
def test_each_dictionary_needs_exactly_the_promised_keys(mode):
    signature = random_call(mode).signature.required
    needed = [set(signature.held_by(argument)) for argument in mode.op.arguments]
    assert needed == [set(keys.split()) for keys in KEYS[repr(mode)]]


@each_mode()
def test_return_type(mode):
    """One tensor comes bare and several as a tuple, but the decoder's as a dict."""
    call = random_call(mode)
    returned, expected = call.public(), call.results()
    expected = {name: expected[name] for name in call.signature.outputs}
    if mode.op.name == "esmfold2_atom_attention_decoder":
        assert type(returned) is dict
    elif len(expected) == 1:
        assert type(returned) is torch.Tensor
        returned = dict.fromkeys(expected, returned)
    else:
        assert type(returned) is tuple
        returned = dict(zip(expected, returned, strict=True))
    assert_agree(returned, expected, exactly=True)


@each_mode(lambda mode: "parameters" in mode.op.arguments)
def test_parameters_may_be_a_parameter_dict_with_spare_entries(mode):
    call = random_call(mode)
    parameters = torch.nn.ParameterDict(
        call.dictionaries()["parameters"] | {"spare": torch.ones(1)}
    )
    torch.testing.assert_close(call.public(parameters=parameters), call.public())


@each_mode()
def test_autocast_changes_no_result(mode):
    call = random_call(mode).to(torch.float32)
    with torch.autocast("cpu"):
        results = call.results()
    assert_agree(results, call.results(), torch.float32, exactly=True)


def test_importing_the_ops_loads_no_config_machinery():
    script = f"import sys; from biotorch_assembly import {', '.join(BUILT_IN)}; print(*sys.modules)"
    home = Path(biotorch_assembly.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=home)
    assert {"torch", "hydra", "omegaconf"} & set(output.split()) == {"torch"}
