"""The submodules of a pipeline."""

from collections.abc import Callable, Collection
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_modules

from biotorch_assembly.assembly.config.registry import find_op
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Options, Tensors


class Steps(nn.Module):
    """A pipeline within another, a repeat or one of its rounds."""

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
        return run_op(self, self._op, tensors, wanted, {**self._options, **options})

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_op": self._op.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_op": find_op(state["_op"])})

    def extra_repr(self) -> str:
        return describe_op(self._op, self._options, self._sizes)


def run_op(
    module: nn.Module, op: Op, tensors: Tensors, wanted: Collection[str] | None, options: Options
) -> Tensors:
    signature = op.signature(options)
    # As attributes, since that is where `prune` and `parametrize` put what they compute.
    parameters = {name: getattr(module, name) for name in signature.held_by("parameters")}
    return op.run({**tensors, **parameters}, options, wanted or signature.outputs)


def describe_op(op: Op, options: Options, sizes: Options) -> str:
    settings = {**options, **sizes}.items()
    return ", ".join(
        [op.name, *(f"{name}={value}" for name, value in settings if value is not None)]
    )


def is_observed(module: nn.Module) -> bool:
    """Whether code other than ours may see or change its tensors. Torch has no public test."""
    return bool(
        type(module) not in (Steps, OpModule)
        or "forward" in vars(module)
        or module._forward_hooks
        or module._forward_pre_hooks
        or torch_modules._global_forward_hooks
        or torch_modules._global_forward_pre_hooks
    )
