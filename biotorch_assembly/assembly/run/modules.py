"""The submodules of a pipeline."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from biotorch_assembly.assembly.config.registry import find_op
from biotorch_assembly.assembly.graph.nodes import steps_of
from biotorch_assembly.assembly.plan import Sized
from biotorch_assembly.assembly.run.execution import run_op
from biotorch_assembly.assembly.weights.saved_options import keep_options
from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.ops.declare.axes import names_in
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Options, Tensors

# What `parametrize` and `prune` add to the name of the parameter that they compute.
COMPUTED_FROM = re.compile(r"\bparametrizations\.(\w+)\..*|_orig$|_mask$")


class Steps(nn.Module):
    """A pipeline within another, a repeat or one of its rounds."""

    runs_steps = True

    def forward(
        self, tensors: Tensors, steps: Callable[[Tensors], Tensors] | None = None
    ) -> Tensors:
        """From the activations that its steps read to the tensors that they write."""
        if steps is None:
            raise AssemblyError(
                "A group of steps runs only within its pipeline. To run it alone, assemble it with "
                "weights=THIS_MODULE.state_dict()."
            )
        return steps(tensors)


class OpModule(nn.Module):
    """One op with its options and parameters."""

    def __init__(self, op: Op, options: Options, sizes: Options) -> None:
        super().__init__()
        self._op, self._options, self._sizes = op, options, sizes

    def forward(
        self, tensors: Tensors, wanted: Collection[str] | None = None, **options: Any
    ) -> Tensors:
        """From activations, masks and indices to results, all by the op's own names.

        `wanted` names the results, and `options` replace the step's own.
        """
        options = {**self._options, **options}
        signature = self._op.signature(options)
        needed = signature.held_by("activations", "masks", "structure")
        if not isinstance(tensors, Mapping) or any(name not in tensors for name in needed):
            raise AssemblyError(
                f"{self._op.name} takes one dict of {listing(needed, most=12)}. A pre-hook returns "
                "None, or such a dict."
            )
        for name in tensors:
            if name not in needed and name in signature.inputs:
                raise AssemblyError(f"{name} is a parameter: change it on the module instead.")
        return run_op(self, self._op, tensors, wanted, options)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_op": self._op.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_op": find_op(state["_op"])})

    def extra_repr(self) -> str:
        return describe_op(self._op, self._options, self._sizes)


def describe_op(op: Op, options: Options, sizes: Options) -> str:
    settings = {**options, **sizes}.items()
    return ", ".join(
        [op.name, *(f"{name}={value}" for name, value in settings if value is not None)]
    )


def is_observed(module: nn.Module) -> bool:
    """Whether code other than ours, a parametrisation's too, may see or change its tensors."""
    return type(module) not in (Steps, OpModule) or has_hooks(module)


def has_hooks(module: nn.Module) -> bool:
    """Or whether it is the user's own. Torch has no public test."""
    return bool(
        not isinstance(module, (Steps, OpModule))
        or "forward" in vars(module)
        or module._forward_hooks
        or module._forward_pre_hooks
        or torch_modules._global_forward_hooks
        or torch_modules._global_forward_pre_hooks
    )


def add_submodules(root: nn.Module, sized: Sized, parameters: Tensors, like: Tensor) -> Options:
    """Give `root` a module for each step and round. Returns its widths, if it is an op itself."""
    modules, widths = {"": root}, _widths(sized)

    def module_at(path: str, new: nn.Module | None = None) -> nn.Module:
        if path not in modules:
            around, _, name = path.rpartition(".")
            # Not add_module, which would refuse a step named `train` or `type`.
            modules[path] = module_at(around)._modules[name] = new or Steps()
        return modules[path]

    for prefix, step in dict(sized.bound.root.walk()).items():
        new = OpModule(step.op, step.options, widths.get(prefix[:-1], {})) if step.op else None
        keep_options(module_at(prefix[:-1], new), step, like)
    for name, tensor in parameters.items():
        path, _, leaf = name.rpartition(".")
        if hasattr(nn.Module, leaf):
            raise AssemblyError(f"The parameter {name} has the name of a method of nn.Module.")
        own = tensor if isinstance(tensor, nn.Parameter) else nn.Parameter(tensor)
        modules[path].register_parameter(leaf, own)
    return widths.get("", {})


def state_in_use(modules: Mapping[str, nn.Module], parameters: Collection[str]) -> Tensors:
    """The root's `state_dict`, with the steps' `parameters` after pruning or parametrisation."""
    state = modules[""].state_dict()
    others = {n: x for n, x in state.items() if COMPUTED_FROM.sub(r"\1", n) not in parameters}
    return others | {name: _parameter_in_use(modules, name).detach() for name in parameters}


def _parameter_in_use(modules: Mapping[str, nn.Module], name: str) -> Tensor:
    path, _, leaf = name.rpartition(".")
    module = modules.get(path)
    if path and not isinstance(module, OpModule):
        raise AssemblyError(f"{path} is a module of your own. Save the model's state_dict instead.")
    if hasattr(module, f"{leaf}_orig"):  # Pruning updates the attribute only on a call.
        return getattr(module, f"{leaf}_orig") * getattr(module, f"{leaf}_mask")
    return getattr(module, leaf)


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
