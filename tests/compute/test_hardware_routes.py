"""Every op gives the oracle's answer on every route, whichever this machine would pick."""

import math

import pytest
import torch

from biotorch_assembly.compute import slots, tiling
from tests.ops.agreement import assert_agree, assert_matches_oracle, each_dtype, with_gradients_of
from tests.ops.calls import MASK_KINDS, Call, evaluate, random_call, reference
from tests.ops.exclusion import filled
from tests.ops.modes import each_mode


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("masks", ["ragged", "full"])
@each_mode()
def test_cpu_routes(mode, masks):
    # Only float32 ever takes oneDNN.
    call, expected = reference(mode, masks)
    call = filled(call, math.nan).to(torch.float32)
    assert_matches_oracle(evaluate(call), expected, torch.float32)
    assert_matches_oracle(call.results(), with_gradients_of([], expected), torch.float32)


@each_dtype
@pytest.mark.parametrize("advantage", [0, math.inf], ids=["gathered", "dense"])
@pytest.mark.parametrize("block", [1, 4, 32])
@each_mode(lambda mode: "key_index" in mode.op.any_mode.inputs)
def test_slot_routes(mode, block, advantage, dtype, monkeypatch):
    monkeypatch.setattr(slots, "BLOCK_QUERIES", block)
    monkeypatch.setattr(slots, "DENSE_ADVANTAGE", advantage)
    call, expected = reference(mode)
    assert_matches_oracle(evaluate(call.to(dtype)), expected, dtype)


@pytest.mark.parametrize(("offset", "radius"), [(-4, -1), (-4, 2), (1, 6), (-12, 10**20)])
@pytest.mark.parametrize("masks", ["full", "ragged", "trailing"])
@each_mode(lambda mode: "key_index" in mode.op.any_mode.inputs)
def test_sliding_windows(mode, masks, offset, radius, monkeypatch):
    call = reference(mode, masks)[0].with_options(radius=radius)
    batch, atoms, width = call.tensors["key_index"].shape
    index = torch.arange(atoms)[:, None] + torch.arange(offset, offset + width)
    call = call.with_tensors(key_index=index.expand(batch, -1, -1))
    expected, call = evaluate(call, Call.oracle), filled(call, math.nan)
    monkeypatch.setattr(slots, "BLOCK_QUERIES", 3)
    assert_matches_oracle(evaluate(call), expected)
    monkeypatch.setattr(tiling, "positions_per_tile", lambda *_: 5)
    assert_matches_oracle(evaluate(call), expected)


@each_dtype
@pytest.mark.parametrize("positions", [2, 1000])
@pytest.mark.parametrize("masks", MASK_KINDS)
@pytest.mark.usefixtures("large_routes")
@each_mode(lambda mode: mode.op.name == "triangle_attention")
def test_fused_attention_under_every_mask(mode, masks, positions, dtype, monkeypatch):
    monkeypatch.setattr(tiling, "positions_per_tile", lambda *_: positions)
    call = random_call(mode, masks)
    update = filled(call, math.nan).to(dtype).public()
    assert_matches_oracle({"update": update}, {"update": call.oracle()["update"]}, dtype)


@each_mode()
def test_off_the_cpu_no_value_is_read(mode, monkeypatch):
    """A meta tensor has no values, so whatever would make a GPU stop fails here."""
    call = random_call(mode).mapped(lambda x: x.to("meta"))
    call.results()
    monkeypatch.setattr(tiling, "positions_per_tile", lambda *_: 6)
    call.results()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@each_dtype
@pytest.mark.parametrize(("masks", "positions"), [("ragged", None), ("ragged", 2), ("full", None)])
@each_mode()
def test_cuda(mode, masks, positions, dtype, monkeypatch):
    def on_cpu(found):
        assert all(tensor.is_cuda for tensor in found.values())
        return {key: tensor.cpu() for key, tensor in found.items()}

    if positions:
        monkeypatch.setattr(tiling, "positions_per_tile", lambda *_: positions)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", False)
    call, expected = reference(mode, masks)
    call = filled(call, math.nan).to(dtype).mapped(torch.Tensor.cuda)
    assert_matches_oracle(on_cpu(evaluate(call)), expected, dtype)
    with torch.no_grad():
        assert_matches_oracle(on_cpu(call.results()), with_gradients_of([], expected), dtype)
    # Fused attention treats a bias that alone needs a gradient differently.
    for name in call.tensors.keys() & {"w_bias"}:
        found = on_cpu(evaluate(call, tracked=[name]))
        assert_agree(found, with_gradients_of([name], expected), dtype)
