"""No false alarms: whatever the formulas leave open may be done either way."""

from types import SimpleNamespace

import pytest

import biotorch_assembly
from biotorch_assembly import check_op
from biotorch_assembly.check import probes
from biotorch_assembly.check.cases import FLOATS, draw
from biotorch_assembly.check.options import complete, modes
from biotorch_assembly.check.properties import Mode
from tests.check.versions import CROSS, DECODER, FILL, MSA, RETURN, TEMPLATE, version
from tests.helpers import assert_identical
from tests.ops.calls import Call
from tests.ops.modes import BUILT_IN
from tests.ops.oracles import ORACLES
from tests.ops.test_excluded_payloads import included

ROUNDING = ["float32", "gradients", "huge_logits"]
# By name: the op, the properties at stake, then old and new text.
LIBERTIES = {
    "additive finfo.min": (
        CROSS,
        ROUNDING,
        FILL,
        "(logits + torch.finfo(q.dtype).min * (~keep).to(q))",
    ),
    "softmax by hand": (
        CROSS,
        ROUNDING,
        ".softmax(-1) * keep",
        "; e = (weights - weights.amax(-1, True)).exp(); weights = e / e.sum(-1, True) * keep",
    ),
    "summed backwards": (CROSS, ROUNDING, "q, k) /", "q.flip(-1), k.flip(-1)) /"),
    "strided results in a list": (
        CROSS,
        ["structure", "strides"],
        RETURN,
        "return [torch.where(occupied, update, 0), weights.mT.contiguous().mT]",
    ),
    "early return without a graph": (
        CROSS,
        ["masks", "excluded_payloads"],
        RETURN,
        f"if not usable.any(): return torch.zeros_like(update), weights.detach()\n    {RETURN}",
    ),
    "no gradient for a bias that cancels": (MSA, ["gradients"], " + t.b_sequence_k", ""),
    "sigmoid by hand": (
        MSA,
        ROUNDING,
        "b_gate).sigmoid()",
        "b_gate).neg().exp().add(1).reciprocal()",
    ),
    "variance in one pass": (
        MSA,
        ROUNDING,
        "centred.square().mean(-1, keepdim=True)",
        "x.square().mean(-1, keepdim=True) - x.mean(-1, keepdim=True).square()",
    ),
}


def from_oracle(name):
    """The loop-by-loop oracle behind the op's signature."""
    op = BUILT_IN[name]

    def function(*held, **options):
        tensors = SimpleNamespace(**{name: x for group in held for name, x in group.items()})
        results = ORACLES[name](tensors, **options)
        if name == DECODER:
            return results
        outputs = [results[output] for output in op.signature(complete(op, options)).outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return function


@pytest.mark.parametrize("op", [CROSS, TEMPLATE, MSA, DECODER])
def test_a_plain_version_passes_everything(op):
    assert check_op(op, version(op)).notes == []


@pytest.mark.parametrize("liberty", LIBERTIES)
def test_a_liberty_is_no_bug(liberty):
    op, properties, *changes = LIBERTIES[liberty]
    assert check_op(op, version(op, *changes), only=properties).passed


@pytest.mark.parametrize("op", BUILT_IN)
def test_every_op_agrees_with_its_oracle(op):
    # The loops are too slow for every property.
    assert check_op(op, from_oracle(op), only=["float64"]).passed


@pytest.mark.parametrize("op", ["atom_rotary", "token_pooling", "layer_norm"])
def test_options_that_set_sizes_and_any_leading_axes(op):
    assert check_op(op, from_oracle(op), only=["options", "indices", "size_one"], gradients=False)


def test_a_kernel_may_be_float32_and_forward_only():
    def kernel(*held, **options):
        *floats, masks = held
        floats = [{name: x.detach().float() for name, x in group.items()} for group in floats]
        return plain(*floats, masks, **options)

    plain = version(MSA)
    report = check_op(MSA, kernel, gradients=False, float64=False)
    assert report.notes == ["checked without gradients.", "checked without float64."]


@pytest.mark.parametrize("name", [TEMPLATE, DECODER, "outer_product_mean", "triangle_attention"])
def test_the_payloads_found_to_be_excluded_are_the_documented_ones(name):
    op = BUILT_IN[name]
    case = draw(op, Mode(op, {}, seed=0).base)
    kept = included(Call(op, complete(op, {}), case.tensors))
    assert_identical({n: ~x.any(-1) for n, x in probes.excluded_payloads(case).items()}, kept)


@pytest.mark.parametrize("op", BUILT_IN.values(), ids=list(BUILT_IN))
def test_what_an_op_declares_for_check_exists(op):
    assert set(op.logits or ()) <= op.any_mode.held_by(*FLOATS).keys()
    axes = {axis for mode in modes(op) for axis in Mode(op, mode, seed=0).sizes}
    assert not op.published or axes <= op.published.keys()


def test_the_op_itself_is_said_to_prove_nothing():
    report = check_op("layer_norm", biotorch_assembly.layer_norm, only=["float64"])
    assert "compared with itself" in str(report)
