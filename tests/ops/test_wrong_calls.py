"""A wrong call is a ValueError that says which tensor, axis or option is at fault."""

import math
import re
from collections import Counter

import pytest
import torch

from tests.ops.calls import SIZES, axes_of, random_call
from tests.ops.modes import each_mode, first_mode

WRONG_NUMBERS = {
    "eps": [0, -1e-5],
    "mean_eps": [-1e-9],
    "sequence_dropout": [-0.1, 1.0],
    "radius": [1.5],
    "num_tokens": [0],
    "head_dim": [0, 33],
    "spatial_pairs": [-1],
    "uid_pairs": [-1],
    "spatial_base": [0],
    "uid_base": [0],
}


def assert_refused(call, *naming, **dictionaries):
    with pytest.raises(ValueError, match=call.op.name) as refusal:
        call.public(**dictionaries)
    for word in naming:
        assert re.search(rf"(?<!\w){re.escape(str(word))}(?!\w)", str(refusal.value)), word


@each_mode()
def test_missing_key(mode):
    call = random_call(mode)
    for argument, held in call.dictionaries().items():
        for name in call.signature.required.held_by(argument):
            rest = {other: held[other] for other in held if other != name}
            assert_refused(call, argument, name, **{argument: rest})


@each_mode()
def test_something_else_in_place_of_a_dictionary_or_a_tensor(mode):
    call = random_call(mode)
    for argument in mode.op.arguments:
        assert_refused(call, argument, "NoneType", **{argument: None})
    for name in call.tensors:
        assert_refused(call.mapped(torch.Tensor.tolist, [name]), name, "list")


@each_mode()
def test_axes_that_disagree(mode):
    call = random_call(mode)
    axes = {name: axes_of(spec) for name, spec in call.signature.inputs.items()}
    uses = Counter(term for terms in axes.values() for term in terms)
    for name, terms in axes.items():
        for dim, term in enumerate(terms):
            if uses[term] == 1 and term in SIZES:
                continue  # This tensor alone sets the size.
            tensor = call.tensors[name]
            longer = call.with_tensors(**{name: tensor.repeat_interleave(2, dim)})
            assert_refused(longer, name, term, tensor.shape[dim], 2 * tensor.shape[dim])


def test_a_product_that_disagrees_gives_its_factors():
    call = random_call(first_mode("template_pair_cross_attention"), sizes=SIZES | {"H": 3, "V": 9})
    assert_refused(call.mapped(lambda x: x[1:], ["w_out"]), "H*V", 26, 27, "H is 3, V is 9")


@each_mode()
def test_one_axis_too_many(mode):
    call = random_call(mode)
    for name, spec in call.signature.inputs.items():
        if not spec.axes.startswith("... "):
            ndim = call.tensors[name].ndim
            assert_refused(call.mapped(lambda x: x[None], [name]), name, ndim, ndim + 1)


@each_mode()
def test_size_zero(mode):
    call = random_call(mode)
    for name, spec in call.signature.inputs.items():
        for dim, term in enumerate(axes_of(spec)):
            empty = call.tensors[name].narrow(dim, 0, 0)
            assert_refused(call.with_tensors(**{name: empty}), name, term, 0)


@each_mode()
def test_wrong_dtype(mode):
    wrong = {"float": torch.float16, "mask": torch.uint8, "index": torch.float64}
    call = random_call(mode)
    for name, spec in call.signature.inputs.items():
        dtype = wrong[spec.kind]
        assert_refused(call.with_tensors(**{name: call.tensors[name].to(dtype)}), name, dtype)


@each_mode(lambda mode: "parameters" in mode.op.arguments)
def test_mixed_float_dtypes(mode):
    call = random_call(mode)
    for name in call.floats:
        assert_refused(call.mapped(torch.Tensor.float, [name]), name, "float32", "float64")


@each_mode()
def test_mixed_devices(mode):
    call = random_call(mode)
    for name in call.tensors:
        assert_refused(call.mapped(lambda x: x.to("meta"), [name]), name, "meta", "cpu")


@each_mode(lambda mode: "rope_cos" in mode.op.any_mode.inputs)
def test_odd_rotary_width(mode):
    assert_refused(random_call(mode, sizes=SIZES | {"D": 3}), "rope_cos", "D", 3, "even")


@each_mode(lambda mode: mode.op.option_fields)
def test_option_out_of_range(mode):
    call = random_call(mode)
    for name in call.options:
        values = ["median"] if name in mode.choices else WRONG_NUMBERS.get(name, [])
        for value in [*values, math.nan, math.inf]:
            assert_refused(call.with_options(**{name: value}), name, value)


def test_more_rotary_angles_than_the_head_holds():
    call = random_call(first_mode("atom_rotary"), numbers={"head_dim": 30})
    assert_refused(call, "head_dim", "spatial_pairs", "uid_pairs", 16, 15)
