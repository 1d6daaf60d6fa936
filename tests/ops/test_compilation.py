"""Compiled and exported, an op gives eager's numbers whatever masks it was traced with."""

import math

import pytest
import torch

import biotorch_assembly
from tests.ops.agreement import assert_matches_oracle, with_gradients_of
from tests.ops.calls import evaluate, random_call, reference
from tests.ops.exclusion import filled
from tests.ops.modes import MODES, each_mode, first_mode

# Tracing is slow, so each op is exported in its first mode and compiled in its last.
FIRST = {mode.op: mode for mode in reversed(MODES)}
LAST = {mode.op: mode for mode in MODES}


class Step(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.op, self.keywords, self.extras = call.op, call.keywords, list(call.signature.extras)

    def forward(self, tensors):
        return dict(self.op.run(tensors, self.keywords, self.extras))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@each_mode(lambda mode: mode is LAST[mode.op])
def test_compiled_without_padding_and_called_with_it(mode):
    compiled = torch.compile(Step(random_call(mode)), fullgraph=True, backend="aot_eager")
    for masks in ("full", "ragged"):
        call, expected = reference(mode, masks)
        found = evaluate(filled(call, math.nan), lambda call: compiled(call.tensors))
        assert_matches_oracle(found, expected)


@each_mode(lambda mode: mode is FIRST[mode.op])
def test_exported_without_padding_and_called_with_it(mode):
    call = reference(mode, "full")[0]
    exported = torch.export.export(Step(call), (call.tensors,)).module()
    call, expected = reference(mode)
    assert_matches_oracle(exported(filled(call, math.nan).tensors), with_gradients_of([], expected))


def test_a_direct_call_compiles_with_a_size_that_depends_on_values():
    many = random_call(first_mode("token_pooling"), numbers={})
    function = biotorch_assembly.token_pooling
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for call in (many, many.mapped(lambda index: index // 2, ["atom_to_token"])):
        token = compiled(**call.tracking(["atom"]).dictionaries())
        token.sum().backward()
        assert_matches_oracle({"token": token}, call.oracle())
