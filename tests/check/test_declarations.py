"""`check` on ops with sums of axes, without inputs, or that take the round and a generator."""

import pytest
import torch

from biotorch_assembly import register_op, signature
from biotorch_assembly.check import grade
from biotorch_assembly.ops.declare.declaration import REGISTERED


@pytest.fixture(autouse=True)
def _own_ops_are_forgotten():
    before = set(REGISTERED)
    yield
    for name in set(REGISTERED) - before:
        del REGISTERED[name]


def test_a_sum_of_axes():
    tensors = {"msa": "B S C", "extra": "B T C", "weight": "B S+T"}

    @register_op(signature(activations=tensors, outputs={"joined": "B S+T C"}))
    def join(activations):
        rows = torch.cat([activations["msa"], activations["extra"]], 1)
        return rows * activations["weight"][..., None]

    def swapped(activations):
        return join(activations | {"msa": activations["extra"], "extra": activations["msa"]})

    assert grade("join", lambda activations: join(activations)).passed
    assert "float64" in grade("join", swapped, only="float64").failed


def test_an_op_without_inputs():
    @register_op(signature(outputs={"levels": "K"}), sizes={"steps": "K"})
    def schedule(steps: int = 5, top: float = 2.0):
        return torch.linspace(top, 0, steps)

    assert grade("schedule", lambda **options: schedule(**options)).passed
    wrong = grade("schedule", lambda steps=5, top=2.0: torch.linspace(2.0, 0, steps))
    assert "options" in wrong.failed


def test_the_round_and_the_generator_reach_both_functions_and_a_saved_case(tmp_path):
    @register_op(signature(activations={"x": "B C"}, outputs={"noisy": "B C"}))
    def jitter(activations, round: int, generator: torch.Generator):
        x = activations["x"]
        return x + torch.randn(x.shape, generator=generator).to(x) / (1 + round)

    def without_round(activations, round, generator):
        return jitter(activations, 2, generator)

    def own_draws(activations, round, generator):
        return jitter(activations, round, torch.Generator())

    assert grade("jitter", lambda *held, **given: jitter(*held, **given)).passed
    assert "options" in grade("jitter", without_round).failed
    report = grade("jitter", own_draws, only="float64", out=tmp_path / "cases")
    names = {"own_draws": jitter}
    exec("\n".join(map(str.strip, str(report).partition("first:\n")[2].splitlines()[:5])), names)
    torch.testing.assert_close(names["result"], names["expected"]["noisy"])
