"""What a function does besides returning its results."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.check.comparison import fault_at
from biotorch_assembly.check.evaluation import Arguments, Fault, Function


def watched(function: Function, names: list[str], faults: list[Fault]) -> Function:
    """The same function, which also adds to `faults` whatever it changes that is not its own."""

    def call(*held: dict[str, Tensor], **options: Any) -> Any:
        with _unchanged(dict(zip(names, held, strict=True)), faults):
            return function(*held, **options)

    return call


def require_same(name: str, now: Tensor, before: Tensor, remark: str) -> None:
    changed = (now != before) & ~(now.isnan() & before.isnan())
    if changed.any():
        raise fault_at(name, changed, now, before, f" ({remark})")


@contextmanager
def _unchanged(arguments: Arguments, faults: list[Fault]) -> Iterator[None]:
    held = {argument: dict(tensors) for argument, tensors in arguments.items()}
    tensors = {name: x for group in held.values() for name, x in group.items()}
    before = {name: (x.detach().clone(), _traits(x)) for name, x in tensors.items()}
    state, dtype = _global_state(), torch.get_default_dtype()
    try:
        yield
        after = _global_state()
    finally:
        torch.set_default_dtype(dtype)
    try:
        for argument, now in arguments.items():
            for name in [*held[argument], *now]:
                if now.get(name) is not held[argument].get(name):
                    raise Fault(f"the call added, removed or replaced {argument}[{name!r}]")
        for name, x in tensors.items():
            values, traits = before[name]
            for trait, value in _traits(x).items():
                if value != traits[trait]:
                    raise Fault(
                        f"the call changed the {trait} of {name}: {traits[trait]} to {value}"
                    )
            require_same(name, x.detach(), values, "the call changed its argument")
        for name, value in state.items():
            if after[name] != value:
                raise Fault(f"the call changed {name}")
    except Fault as fault:
        faults.append(fault)


def _traits(x: Tensor) -> dict[str, object]:
    return {
        "shape": [*x.shape],
        "strides": x.stride(),
        "dtype": x.dtype,
        "requires_grad": x.requires_grad,
        "grad": "set" if x.is_leaf and x.grad is not None else None,
    }


def _global_state() -> dict[str, object]:
    return {
        "torch's global random state": torch.get_rng_state().numpy().tobytes(),
        "Python's global random state": random.getstate(),
        "torch's default dtype": torch.get_default_dtype(),
        "whether autograd is enabled": torch.is_grad_enabled(),
    }
