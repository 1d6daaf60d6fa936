from types import SimpleNamespace

import pytest
import torch

from biotorch_assembly import Spec, register_op, signature
from biotorch_assembly.ops.declare.declaration import REGISTERED


@pytest.fixture
def own_ops():
    """Small ops whose results can be worked out by hand. `calls` names each as it runs."""
    before, calls = set(REGISTERED), []
    x, sizes = "B N C", {"batch": "B", "residues": "N", "channels": "C"}

    @register_op(
        signature(activations={"x": x}, parameters={"w": "C C"}, outputs={"y": x}), sizes=sizes
    )
    def mix(activations: dict, parameters: dict):
        if not torch.compiler.is_compiling():
            calls.append(("mix", torch.is_grad_enabled()))
        return (activations["x"] @ parameters["w"]).tanh()

    @register_op(signature(activations={"x": x, "by": ""}, outputs={"y": x}))
    def scale(activations: dict):
        return activations["x"] * activations["by"]

    @register_op(signature(activations={"x": x}, outputs={"y": x}))
    def count_up(activations: dict, round: int):
        return 10 * activations["x"] + round

    @register_op(signature(outputs={"noise": x}), sizes=sizes)
    def noise(
        generator: torch.Generator,
        batch: int | None = None,
        residues: int | None = None,
        channels: int | None = None,
    ):
        return torch.randn(batch, residues, channels, generator=generator)

    @register_op(signature(activations={"x": x}, outputs={"y": x, "small": Spec("B", "mask")}))
    def halve(activations: dict):
        if not torch.compiler.is_compiling():
            calls.append("halve")
        return activations["x"] / 2, activations["x"].abs().amax((1, 2)) / 2 < 1

    @register_op(signature(activations={"a": "B S C", "b": "B T C"}, outputs={"joined": "B S+T C"}))
    def join_rows(activations: dict):
        return torch.cat([activations["a"], activations["b"]], 1)

    @register_op(signature(activations={"x": x}, outputs={"y": x}))
    def unseeded(activations: dict):
        return activations["x"] + torch.rand(())

    @register_op(signature(activations={"pair": "B N N C"}, outputs={"pooled": x}))
    def row_sum(activations: dict):
        return activations["pair"].sum(2)

    @register_op(
        signature(masks={"pair_mask": "B N N"}, outputs={"near": Spec("B N N", "mask")}),
    )
    def near_pairs(masks: dict, round: int):
        number = torch.arange(masks["pair_mask"].shape[1])
        return masks["pair_mask"] & ((number - number[:, None]).abs() <= 2 + round)

    yield SimpleNamespace(calls=calls)
    for name in REGISTERED.keys() - before:
        del REGISTERED[name]
