"""The ops that join steps: residual adds, what a repeat does between rounds, and sections."""

from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.graph.nodes import GraphOp
from biotorch_assembly.compute.modes import is_plain
from biotorch_assembly.errors import AssemblyError


def _add(target: Tensor, update: Tensor, overwrite: bool = False) -> Tensor:
    if target.shape != update.shape:
        raise AssemblyError(f"{list(update.shape)} cannot be added to {list(target.shape)}.")
    is_spare = overwrite and not torch.is_grad_enabled() and not is_plain(target, update)
    return update.add_(target) if is_spare else target + update


def _zeros(run: Any, shape: tuple[int, ...], kind: str) -> Tensor:
    dtype = {"float": run.dtype, "mask": torch.bool, "index": torch.long}[kind]
    return torch.zeros(shape, dtype=dtype, device=run.device)


def _latest(done: Tensor, old: Tensor, new: Tensor | None = None) -> Tensor | None:
    """A compiled graph cannot skip a round, so it runs it and drops the result."""
    if new is not None and torch.compiler.is_compiling():
        return torch.where(done.all(), old, new)
    return old if done.all() else new


ADD = GraphOp(_add, alike=("target", "update"))
ZEROS = GraphOp(_zeros, takes_run=True)
ENTRY = GraphOp(lambda stack, number, rounds: stack[number])
STOP_GRADIENT = GraphOp(lambda tensor: tensor.detach(), alike=("tensor",))
LATEST = GraphOp(_latest, alike=("old", "new"), takes_some=True)

# Each of these begins a section of the graph, which lasts until its `END`.
SKIP_IF = GraphOp(lambda done: None)
CHECKPOINT = GraphOp(lambda: None)
MODULE = GraphOp(lambda **activations: None)
"""A submodule with hooks. Its node reads what the hooks get, and its `END` what they may change."""
END = GraphOp(lambda **results: None)
SECTIONS = (SKIP_IF, CHECKPOINT, MODULE)
