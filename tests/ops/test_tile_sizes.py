"""Results depend neither on the size of the tiles nor on which tensors autograd tracks."""

import math
from unittest.mock import patch

import pytest
import torch
from hypothesis import strategies as st
from torch.autograd import forward_ad

from biotorch_assembly.compute import tiles, tiling
from tests.ops.agreement import assert_agree, assert_matches_oracle, with_gradients_of
from tests.ops.calls import SIZES, cotangent, evaluate, random_call, reference
from tests.ops.exclusion import filled
from tests.ops.modes import each_mode, first_mode
from tests.ops.strategies import for_each_op, strided_calls


def tiles_of(positions):
    return patch.object(tiling, "positions_per_tile", lambda *_: positions)


# With 2 items of 5 residues, these cut a row into 2+2+1, an item into 2+2+1 rows, and the batch.
@pytest.mark.parametrize("positions", [2, 12, 30])
@each_mode()
def test_tiles_that_do_not_divide_their_axis(mode, positions):
    call, expected = reference(mode)
    with tiles_of(positions):
        assert_matches_oracle(evaluate(call), expected)
        with torch.inference_mode():
            assert_matches_oracle(call.results(), with_gradients_of([], expected))


# At 60 positions, two items of 5 residues share their tiles.
@pytest.mark.parametrize("positions", [2, 12, 30, 60])
@each_mode()
def test_skipped_padding_is_zero_whatever_the_memory_held(mode, positions):
    call, expected = reference(mode, "trailing")
    call = filled(call, math.nan)
    with (
        tiles_of(positions),
        patch.object(tiles, "new_result", lambda like, shape: like.new_full(shape, math.nan)),
    ):
        assert_matches_oracle(evaluate(call), expected)
        assert_matches_oracle(call.results(), with_gradients_of([], expected))


@each_mode()
def test_each_tensor_as_the_only_one_that_requires_grad(mode):
    call, expected = reference(mode)
    for name in call.floats:
        assert_agree(evaluate(call, tracked=[name]), with_gradients_of([name], expected))


@for_each_op()
def test_any_tile_size_with_any_tensors_tracked(op, data):
    call = data.draw(strided_calls(op))
    tracked = data.draw(st.lists(st.sampled_from(call.floats), unique=True))
    whole = evaluate(call, tracked=tracked)
    with tiles_of(data.draw(st.integers(1, 9))):
        assert_agree(evaluate(call, tracked=tracked), whole)


def attention_results(mode):
    signature = random_call(mode).signature
    weights = [name for name, spec in signature.results.items() if spec.softmax is not None]
    return weights if "w_q" in signature.inputs else []


def directional(call, name):
    """The results' total, and a direction in which to change one tensor."""

    def total(tensor):
        results = call.with_tensors(**{name: tensor}).results().values()
        return sum((r * cotangent(r)).sum() for r in results if r.is_floating_point())

    return total, call.tensors[name], cotangent(call.tensors[name])


@pytest.mark.parametrize(("masks", "positions"), [("ragged", 2), ("trailing", 30)])
@each_mode()
def test_second_derivatives_and_torch_func_through_tiles(mode, masks, positions):
    call = random_call(mode, masks)
    total, tensor, direction = directional(call, call.floats[0])

    def derivatives():
        squared = torch.autograd.functional.vhp(lambda x: total(x) ** 2, tensor, direction)[1]
        return {"second": squared, "func": torch.func.grad(total)(tensor)}

    whole = derivatives()
    with tiles_of(positions):
        assert_agree(derivatives(), whole)


# Forward mode makes torch load its own decompositions through the deprecated torch.jit.script.
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("tracked", [False, True])
@each_mode()
def test_forward_mode_through_tiles(mode, tracked):
    call = reference(mode)[0]
    total, tensor, direction = directional(call.tracking(call.floats * tracked), call.floats[0])
    expected = (torch.func.grad(total)(tensor.detach()) * direction).sum()
    with tiles_of(2), forward_ad.dual_level():
        got = forward_ad.unpack_dual(total(forward_ad.make_dual(tensor, direction))).tangent
    torch.testing.assert_close(got, expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.usefixtures("large_routes")
@each_mode()
def test_every_order_of_second_derivative_agrees(mode):
    call = reference(mode)[0]
    total, tensor, direction = directional(call, call.floats[0])

    def slope(x):
        return torch.func.jvp(total, (x,), (direction,))[1]

    backward_twice = torch.autograd.functional.vhp(total, tensor, direction)[1]
    torch.testing.assert_close(torch.func.grad(slope)(tensor), backward_twice)
    forward_twice = torch.func.jvp(slope, (tensor,), (direction,))[1]
    torch.testing.assert_close(forward_twice, (backward_twice * direction).sum())


@pytest.mark.usefixtures("large_routes")
@pytest.mark.parametrize("name", ["pair", "w_bias", "b_out"])
def test_vmap_over_one_tensor_of_a_padded_call(name):
    call = reference(first_mode("triangle_attention"))[0]

    def update(tensor):
        return call.with_tensors(**{name: tensor}).public()

    stacked = torch.stack([call.tensors[name], -call.tensors[name]])
    expected = torch.stack([update(tensor) for tensor in stacked])
    torch.testing.assert_close(torch.func.vmap(update)(stacked), expected)


@each_mode()
def test_a_tiled_result_may_be_changed_in_place(mode):
    call = reference(mode)[0]
    name = next(iter(call.signature.outputs))

    def doubled(call):
        return {name: call.results()[name].mul_(2)}

    with tiles_of(2):
        assert_agree(
            evaluate(call, doubled), evaluate(call, lambda c: {name: 2 * c.results()[name]})
        )


def test_the_backward_pass_keeps_no_intermediate_of_a_tile():
    call = reference(first_mode("transition"))[0]
    call, saved = call.tracking(call.floats), []
    with tiles_of(2), torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        call.results()
    given = {tensor.data_ptr() for tensor in call.tensors.values()}
    assert {tensor.data_ptr() for tensor in saved if tensor.is_floating_point()} <= given
    assert saved


def test_gradients_pass_through_vmap():
    call = reference(first_mode("linear"), "full")[0]
    stacked = torch.stack([call.tensors["input"]] * 2).requires_grad_()
    results = torch.func.vmap(lambda x: call.with_tensors(input=x).public())(stacked)
    (gradient,) = torch.autograd.grad(results.sum(), stacked)
    torch.testing.assert_close(gradient, call.tensors["w"].sum(1).expand_as(stacked))


@each_mode()
def test_a_result_from_inference_may_take_a_tracked_residual(mode):
    call = random_call(mode, sizes=SIZES | {"S": 1})
    with torch.no_grad():
        result = call.results()[next(iter(call.signature.outputs))]
    residual = torch.ones_like(result, requires_grad=True)
    assert torch.autograd.grad(result.add_(residual).sum(), residual)[0].eq(1).all()


@pytest.mark.parametrize("slots", ["window", "window with fillers", "scattered"])
def test_tiles_of_atoms_that_each_read_some_of_the_keys(slots):
    atoms = 600
    call = random_call(first_mode("atom_attention_layer"), "padded", SIZES | {"A": atoms, "K": 3})
    call = call.with_options(radius=-1)
    if slots != "scattered":
        index = (torch.arange(atoms)[:, None] + torch.arange(-1, 2)).expand(2, -1, -1)
        mask = call.tensors["window_mask"] & (index % 7 != 0)
        call = call.with_tensors(
            key_index=index * mask if "fillers" in slots else index, window_mask=mask
        )
    expected = evaluate(call)
    with tiles_of(30):
        assert_agree(evaluate(call), expected)


@pytest.mark.parametrize(
    ("masks", "positions"), [("ragged", 1000), ("trailing", 30), ("trailing", 2)]
)
@each_mode(lambda mode: attention_results(mode))
def test_returned_attention_is_on_the_path_to_the_result(mode, masks, positions):
    """The oracle's weights are off its path, so the chain rule stands in for it.

    Through the weights alone, the result's gradient must reach a tensor that only scales logits.
    """
    call, expected = reference(mode, masks)
    call = filled(call, math.nan).tracking(call.floats)
    output = next(iter(call.signature.outputs))
    with tiles_of(positions):
        results = call.with_extras()
        for name in attention_results(mode):
            weights, cause = results[name], "w_sequence_q" if "sequence" in name else "w_q"
            weights.retain_grad()
            results[output].backward(cotangent(results[output]), retain_graph=True)
            given, weights.grad = weights.grad.clone(), None
            (found,) = torch.autograd.grad(weights, call.tensors[cause], given, retain_graph=True)
            assert_agree({name: found}, {name: expected[output, cause]})
            for result in results.values():
                result.grad = None
