"""Indices of any integer type and any value. The oracle tests scatter and repeat them already."""

import pytest
import torch

from tests.ops.agreement import assert_agree, assert_matches_oracle
from tests.ops.calls import SIZES, random_call
from tests.ops.modes import each_mode, first_mode

each_index_dtype = pytest.mark.parametrize(
    "dtype",
    [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)],
    ids=str,
)


def indices_of(call):
    return list(call.signature.held_by("structure"))


@each_index_dtype
@each_mode(lambda mode: "structure" in mode.op.arguments)
def test_a_narrow_type_works_on_axes_longer_than_it_can_count(mode, dtype):
    # Residue types point into no axis, and 260 residues would make a great many pairs.
    long = {"A": 260, "N": 260} if "A" in mode.op.sizes.values() else {}
    call = random_call(mode, sizes=SIZES | long)
    if "num_tokens" in call.options:
        call = call.with_options(num_tokens=260)
    call = call.mapped(
        lambda x: x.remainder(min(torch.iinfo(dtype).max + 1, 260)), indices_of(call)
    )
    narrow = call.mapped(lambda x: x.to(dtype), indices_of(call))
    assert_agree(narrow.results(), call.results(), exactly=True)


@each_index_dtype
@each_mode(lambda mode: "structure" in mode.op.arguments and mode.op.name != "atom_rotary")
def test_the_extremes_of_a_type_are_out_of_range_and_never_wrap(mode, dtype):
    def with_extremes(index):
        limits = torch.iinfo(dtype)
        values = index.flatten().tolist()
        # Where the type holds it, 2**32 is 0 to an op that narrows its indices.
        for start, extreme in enumerate([limits.min, limits.max, min(2**32, limits.max)]):
            values[start::7] = [extreme] * len(values[start::7])
        return torch.tensor(values, dtype=dtype).view(index.shape)

    call = random_call(mode, "full")
    call = call.mapped(with_extremes, indices_of(call))
    assert_matches_oracle(call.results(), call.oracle())


def test_each_repeat_of_a_key_is_an_entry_of_its_own():
    call = random_call(first_mode("esmfold2_atom_attention_decoder"), "full", numbers={})
    attention = call.mapped(torch.ones_like, ["key_index"]).public()["attention"]
    torch.testing.assert_close(attention, torch.full_like(attention, 1 / SIZES["K"]))


def test_an_invalid_atom_does_not_raise_the_default_number_of_tokens():
    call = random_call(first_mode("token_pooling"), numbers={})
    call = call.with_tensors(atom_to_token=torch.where(call.tensors["valid"], 2, 40))
    assert call.public().shape[1] == 3
