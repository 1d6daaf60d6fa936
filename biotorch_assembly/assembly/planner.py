"""The plans of a `Pipeline`: one for each kind of call, made on the first."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from biotorch_assembly.assembly.plan import Plan, make_plan, size
from biotorch_assembly.assembly.run.modules import is_observed
from biotorch_assembly.assembly.weights.binding import BoundConfig
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.tensors import DTYPES, Header

PLANS_KEPT = 16

Call = tuple[tuple[tuple[Any, ...], ...], tuple[str, ...], tuple[str, ...]]
"""All that a plan depends on: the inputs' headers, the observed modules and those in `eval()`."""


class Planner:
    def __init__(self, bound: BoundConfig, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.bound, self.shapes = bound, shapes
        self.parameters = {n: Header(n, shape, torch.float32) for n, shape in shapes.items()}
        steps = dict(bound.root.walk()).items()
        self._with_dropout = [path[:-1] for path, s in steps if s.op and s.op.dropout_rates]
        self._plans: dict[Call, Plan] = {}

    def plan_for(self, tensors: Mapping[str, Tensor], modules: Mapping[str, nn.Module]) -> Plan:
        if not isinstance(tensors, Mapping):
            raise AssemblyError(
                f"A pipeline takes a dict of tensors, not {type(tensors).__name__}."
            )
        call = (
            tuple(_header(str(name), tensor) for name, tensor in tensors.items()),
            tuple(path for path, module in modules.items() if path and is_observed(module)),
            tuple(
                path
                for path in self._with_dropout
                if not getattr(modules.get(path), "training", True)
            ),
        )
        if not torch.compiler.is_dynamo_compiling():
            return self.plan(call)
        from biotorch_assembly.assembly.run.compiling import plan_attribute

        return getattr(self, plan_attribute(self, call))

    def plan(self, call: Call) -> Plan:
        if call not in self._plans:
            headers, observed, without_dropout = call
            inputs = {header[0]: Header(*header) for header in headers}
            sized = size(self.bound, inputs, self.parameters, observed=set(observed))
            if len(self._plans) >= PLANS_KEPT:
                self._plans.clear()
            self._plans[call] = make_plan(sized, frozenset(observed), set(without_dropout))
        return self._plans[call]

    def __reduce__(self) -> tuple[Any, ...]:
        return Planner, (self.bound, self.shapes)


def _header(name: str, tensor: object) -> tuple[Any, ...]:
    """A batch may carry other things, such as names: they are refused only if a step reads them."""
    if isinstance(tensor, Tensor) and tensor.dtype in DTYPES.values():
        # Under torch.compile, this makes a constant of each length.
        return name, tuple(map(operator.index, tensor.shape)), tensor.dtype
    return name, (), None
