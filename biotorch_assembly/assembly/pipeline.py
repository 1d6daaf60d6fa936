"""A config as a `torch.nn.Module`."""

import operator
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from biotorch_assembly.assembly.config.reader import ConfigSource, load_config
from biotorch_assembly.assembly.graph.nodes import steps_of
from biotorch_assembly.assembly.plan import (
    Plan,
    Sized,
    input_headers,
    make_plan,
    size,
    size_for_own_inputs,
)
from biotorch_assembly.assembly.run.dropout import DropoutCalls
from biotorch_assembly.assembly.run.execution import Run
from biotorch_assembly.assembly.run.memory import require_room
from biotorch_assembly.assembly.run.modules import OpModule, Steps, describe_op, is_observed
from biotorch_assembly.assembly.run.tensors import (
    load_inputs,
    load_parameters,
    masks_that_give_sizes,
    usable_device,
)
from biotorch_assembly.assembly.weights.binding import BoundConfig, bind_weights
from biotorch_assembly.assembly.weights.saved_options import (
    keep_options,
    options_metadata,
)
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.checkpoints.stored_options import has_saved_options
from biotorch_assembly.files.tensors import DTYPES, Header, new_file, write_tensors
from biotorch_assembly.ops.declare.axes import names_in

PLANS_KEPT = 16

Call = tuple[tuple[tuple[Any, ...], ...], tuple[str, ...], tuple[str, ...]]
"""All that a plan depends on: the inputs' headers, the observed modules and those in `eval()`."""


def assemble(config: ConfigSource, **overrides: Any) -> "Pipeline":
    """Build a model from a config file, the name of a shipped pipeline or op, or a mapping.

    Keyword arguments override the config as the command line does, as in
    `assemble("model.json", weights="trained.safetensors", steps={"trunk": {"repeat": 2}})`.
    """
    bound = bind_weights(load_config(config, overrides))
    if bound.uses_example:
        warnings.warn(
            "No weights are named, so this model has untrained example parameters. "
            "Pass weights=FILE, or weights='random' to say that this is meant.",
            stacklevel=2,
        )
    return Pipeline(bound)


class Pipeline(nn.Module):
    """Takes a dict of named tensors and returns the config's outputs. `assemble` makes one."""

    def __init__(self, bound: BoundConfig) -> None:
        super().__init__()
        config = bound.config
        # Only random parameters take their sizes from the inputs, which otherwise need not exist.
        if config.has_own_inputs and not all(bound.parameters.values()):
            sized: Sized = make_plan(size(bound, input_headers(config)))
        else:
            sized = size(bound, None)
        device = usable_device(config.settings.device)
        require_room(sized.parameter_count * sized.dtype.itemsize, device)
        self._build(sized, load_parameters(sized, device), device)
        bound.release_state_dicts()

    def _build(self, sized: Sized, parameters: Mapping[str, Tensor], device: torch.device) -> None:
        bound = sized.bound
        self.seed = bound.config.settings.seed
        self._planner = _Planner(bound, sized.parameter_shapes)
        # Follows `.to()`, also in a pipeline without parameters.
        self._like: Tensor
        self.register_buffer("_like", torch.empty(0, dtype=sized.dtype, device=device), False)
        widths = _widths(sized)
        self._sizes = widths.get("", {})
        self._with_dropout: list[str] = []
        modules: dict[str, nn.Module] = {"": self}

        def module_at(path: str, new: nn.Module | None = None) -> nn.Module:
            if path not in modules:
                around, _, name = path.rpartition(".")
                # Not add_module, which would refuse a step named `train` or `type`.
                modules[path] = module_at(around)._modules[name] = new or Steps()
            return modules[path]

        for prefix, step in dict(bound.root.walk()).items():
            path = prefix[:-1]
            module = module_at(
                path, OpModule(step.op, step.options, widths.get(path, {})) if step.op else None
            )
            keep_options(module, step, self._like)
            self._with_dropout += [path] if step.op and step.op.dropout_rates else []
        for name, tensor in parameters.items():
            path, _, leaf = name.rpartition(".")
            if hasattr(nn.Module, leaf):
                raise AssemblyError(f"The parameter {name} has the name of a method of nn.Module.")
            modules[path].register_parameter(leaf, nn.Parameter(tensor))

    @property
    def seed(self) -> int:
        """Keys the random draws. Setting it starts those of dropout from the first again."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed, self._dropout_calls = seed, DropoutCalls()

    def forward(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        modules = dict(self.named_modules(remove_duplicate=False))
        plan = self._plan(tensors, modules)
        if plan.adds_batch_axis:
            tensors = {name: tensors[name][None] for name in plan.inputs}
        run = Run(self.seed, self._like.dtype, self._like.device, plan.shapes, plan.reused)
        run.modules, run.observed = modules, plan.observed
        run.dropout_call = self._dropout_calls.next() if plan.draws_dropout else 0
        return plan.results(run, tensors)

    def notes(self, tensors: Mapping[str, Tensor]) -> list[str]:
        """What a run on these tensors would say: absent masks, unread tensors, unused rounds."""
        return self._plan(tensors, dict(self.named_modules(remove_duplicate=False))).notes

    def load_inputs(self) -> dict[str, Tensor]:
        """The inputs that the config names, or its example, in this model's dtype and device."""
        sized = size_for_own_inputs(self._planner.bound, self._planner.parameters)
        tensors = load_inputs(sized, self._like.dtype, self._like.device)
        return tensors | masks_that_give_sizes(sized, self._like.device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parameters and every op's options as safetensors, to load through `weights=`.

        The file appears whole or not at all. It replaces only one that `save` or `convert` wrote.
        """
        file = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for ~backup)
        with new_file(file, replaces=has_saved_options) as staged:
            metadata = options_metadata(self._planner.bound.config.root)
            write_tensors(self.state_dict(), staged, metadata=metadata)

    def extra_repr(self) -> str:
        root = self._planner.bound.config.root
        return (
            describe_op(root.op, root.options, self._sizes) if root.op and not self._modules else ""
        )

    def _plan(self, tensors: Mapping[str, Tensor], modules: Mapping[str, nn.Module]) -> Plan:
        if not isinstance(tensors, Mapping):
            raise AssemblyError(
                f"A pipeline takes a dict of tensors, not {type(tensors).__name__}."
            )
        call = (
            tuple(_header(str(name), tensor) for name, tensor in tensors.items()),
            tuple(path for path, module in modules.items() if path and is_observed(module)),
            tuple(path for path in self._with_dropout if not modules[path].training),
        )
        if not torch.compiler.is_dynamo_compiling():
            return self._planner.plan(call)
        from biotorch_assembly.assembly.run.compiling import plan_attribute

        return getattr(self._planner, plan_attribute(self._planner, call))


class _Planner:
    """Makes the plan for each kind of call once."""

    def __init__(self, bound: BoundConfig, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.bound, self.shapes = bound, shapes
        self.parameters = {
            name: Header(name, shape, torch.float32) for name, shape in shapes.items()
        }
        self._plans: dict[Call, Plan] = {}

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
        return _Planner, (self.bound, self.shapes)


def _widths(sized: Sized) -> dict[str, dict[str, int]]:
    """By module: the sizes that its parameters have."""
    by_axes: dict[object, dict[str, int]] = {}
    widths = {}
    for node in steps_of(sized.wired.graph.nodes):
        if (axes := sized.shapes.axes(node)) not in by_axes:
            specs = node.op.signature.held_by("parameters").values()
            held = {name for spec in specs for term in spec.axes.split() for name in names_in(term)}
            named = node.op.declaration.sizes.items()
            by_axes[axes] = {name: axes.shape(axis)[0] for name, axis in named if axis in held}
        widths[node.op.module] = by_axes[axes]
    return widths


def _header(name: str, tensor: object) -> tuple[Any, ...]:
    """A batch may carry other things, such as names: they are refused only if a step reads them."""
    if isinstance(tensor, Tensor) and tensor.dtype in DTYPES.values():
        # Under torch.compile, this makes a constant of each length.
        return name, tuple(map(operator.index, tensor.shape)), tensor.dtype
    return name, (), None
