"""A config as a `torch.nn.Module`."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from biotorch_assembly.assembly.config.reader import ConfigSource, load_config
from biotorch_assembly.assembly.old_pickles import add_old_names
from biotorch_assembly.assembly.plan import (
    Sized,
    input_headers,
    make_plan,
    size,
    size_for_own_inputs,
)
from biotorch_assembly.assembly.planner import Planner
from biotorch_assembly.assembly.run.dropout import DropoutCalls
from biotorch_assembly.assembly.run.execution import Run
from biotorch_assembly.assembly.run.memory import require_room
from biotorch_assembly.assembly.run.modules import (
    add_submodules,
    describe_op,
    has_hooks,
    state_in_use,
)
from biotorch_assembly.assembly.run.tensors import (
    load_inputs,
    load_parameters,
    masks_that_give_sizes,
    usable_device,
)
from biotorch_assembly.assembly.weights.binding import BoundConfig, bind_weights
from biotorch_assembly.assembly.weights.saved_options import (
    options_metadata,
)
from biotorch_assembly.files.checkpoints.stored_options import has_saved_options
from biotorch_assembly.files.tensors import new_file, write_tensors


def assemble(config: ConfigSource, **overrides: Any) -> Pipeline:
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
        self._seed, self._dropout_calls = config.settings.seed, DropoutCalls()
        # Follows `.to()` in a pipeline without parameters.
        self._like: Tensor
        self.register_buffer("_like", torch.empty(0, dtype=sized.dtype, device=device), False)
        self._planner = Planner(bound, sized.parameter_shapes)
        self._widths = add_submodules(self, sized, load_parameters(sized, device), self._like)
        bound.release_state_dicts()

    @property
    def seed(self) -> int:
        """Keys the random draws. Setting it starts those of dropout from the first again."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = seed
        self._dropout_calls.restart()

    def forward(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        modules = _modules_by_path(self)
        plan = self._planner.plan_for(tensors, modules)
        if plan.adds_batch_axis:
            tensors = {name: tensors[name][None] for name in plan.inputs}
        like = next(self.parameters(), self._like)
        run = Run(self.seed, like.dtype, like.device, plan.shapes, plan.reused)
        run.modules, run.observed = modules, plan.observed
        run.dropout_call = self._dropout_calls.next() if plan.draws_dropout else None
        run.hooked = {path for path in plan.observed if has_hooks(modules[path])}
        return plan.results(run, tensors)

    def notes(self, tensors: Mapping[str, Tensor]) -> list[str]:
        """What a run on these tensors would say: absent masks, unread tensors, unused rounds."""
        return self._planner.plan_for(tensors, _modules_by_path(self)).notes

    def load_inputs(self) -> dict[str, Tensor]:
        """The inputs that the config names, or its example, in this model's dtype and device."""
        sized = size_for_own_inputs(self._planner.bound, self._planner.parameters)
        like = next(self.parameters(), self._like)
        return load_inputs(sized, like.dtype, like.device) | masks_that_give_sizes(
            sized, like.device
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parameters and every op's options as safetensors, to load through `weights=`.

        The file appears whole or not at all. It replaces only one that `save` or `convert` wrote.
        """
        file = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for ~backup)
        state = state_in_use(_modules_by_path(self), self._planner.shapes)
        with new_file(file, replaces=has_saved_options) as staged:
            metadata = options_metadata(self._planner.bound.config.root)
            write_tensors(state, staged, metadata=metadata)

    def extra_repr(self) -> str:
        root = self._planner.bound.config.root
        return (
            describe_op(root.op, root.options, self._widths)
            if root.op and not self._modules
            else ""
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if bound := vars(self).pop("_layout", None):  # As releases 0.3 and 0.4 pickled it.
            if "seed" in state:
                self._seed, self._dropout_calls = vars(self).pop("seed"), DropoutCalls()
            parameters = dict(self.named_parameters(remove_duplicate=False))
            self._planner = Planner(bound, {n: tuple(x.shape) for n, x in parameters.items()})
            self._modules.clear()
            sized = size(bound, None, self._planner.parameters)
            self._widths = add_submodules(self, sized, parameters, self._like)
            self.train(self.training)


def _modules_by_path(model: nn.Module) -> dict[str, nn.Module]:
    """A module that the user put in two places has both paths."""
    return dict(model.named_modules(remove_duplicate=False))


add_old_names()
