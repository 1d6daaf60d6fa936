"""A config as a `torch.nn.Module`."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from biotorch_assembly.assembly.config.reader import ConfigSource, load_config
from biotorch_assembly.assembly.plan import Headers, Plan, input_headers, make_plan
from biotorch_assembly.assembly.run.dropout import DropoutCalls
from biotorch_assembly.assembly.run.memory import require_room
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

PLANS_KEPT = 16


def assemble(config: ConfigSource, **overrides: Any) -> "Pipeline":
    """Build a model from a config file, the name of a shipped pipeline or op, or a mapping.

    Keyword arguments override the config as the command line does, as in
    `assemble("model.json", weights="trained.safetensors", steps={"trunk": {"repeat": 2}})`.
    """
    layout = bind_weights(load_config(config, overrides))
    if layout.uses_example:
        warnings.warn(
            "No weights are named, so this model has untrained example parameters. "
            "Pass weights=FILE, or weights='random' to say that this is meant.",
            stacklevel=2,
        )
    return Pipeline(layout)


class Pipeline(nn.Module):
    """Takes a dict of named tensors and returns the config's outputs. `assemble` makes one."""

    def __init__(self, layout: BoundConfig) -> None:
        super().__init__()
        config = layout.config
        # Only random parameters take their sizes from the inputs, which otherwise need not exist.
        sized_by_inputs = config.has_own_inputs and not all(layout.parameters.values())
        plan = make_plan(layout, input_headers(config) if sized_by_inputs else None)
        device = usable_device(config.settings.device)
        require_room(plan.parameter_count * plan.dtype.itemsize, device)
        self.seed = config.settings.seed
        self._layout = layout
        self._plans: dict[tuple[Header, ...], Plan] = {}
        # Follows `.to()`, also in a pipeline without parameters.
        self._like: Tensor
        self.register_buffer("_like", torch.empty(0, dtype=plan.dtype, device=device), False)
        for name, tensor in load_parameters(plan, device).items():
            path, _, leaf = name.rpartition(".")
            self._module_at(path)._parameters[leaf] = nn.Parameter(tensor)
        layout.release_state_dicts()
        for prefix, step in dict(layout.root.walk()).items():
            keep_options(self._module_at(prefix[:-1]), step, self._like)

    @property
    def seed(self) -> int:
        """Keys the random masks. Setting it starts the draws of dropout from the first again."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed, self._dropout_calls = seed, DropoutCalls()

    def forward(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        parameters = self._parameters_by_name()
        plan = self._plan_for(_headers(tensors), parameters)
        if plan.adds_batch_axis:
            tensors = {name: tensors[name][None] for name in plan.inputs}
        draw = 0 if self.training else None
        if self.training and plan.draws_dropout:
            draw = self._dropout_calls.next()
        return plan.execute(tensors, parameters, self.seed, dropout_draw=draw)

    def notes(self, tensors: Mapping[str, Tensor]) -> list[str]:
        """What a run on these tensors would say: absent masks, unread tensors, unused rounds."""
        return self._plan_for(_headers(tensors), self._parameters_by_name()).notes

    def load_inputs(self) -> dict[str, Tensor]:
        """The inputs that the config names, or its example, in this model's dtype and device."""
        inputs = input_headers(self._layout.config)
        parameters = _headers(self._parameters_by_name())
        plan = make_plan(self._layout, inputs, parameters, random_inputs=inputs is None)
        tensors = load_inputs(plan, self._like.dtype, self._like.device)
        return tensors | masks_that_give_sizes(plan, self._like.device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parameters and every op's options as safetensors, to load through `weights=`.

        The file appears whole or not at all. It replaces only one that `save` or `convert` wrote.
        """
        file = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for ~backup)
        with new_file(file, replaces=has_saved_options) as staged:
            metadata = options_metadata(self._layout.config.root)
            write_tensors(self.state_dict(), staged, metadata=metadata)

    def _parameters_by_name(self) -> dict[str, Tensor]:
        """As `named_parameters`, which is too slow to run on every call."""
        found: dict[str, Any] = {}
        modules: list[tuple[str, Any]] = [("", self)]
        for prefix, module in modules:
            found |= {prefix + name: tensor for name, tensor in module._parameters.items()}
            modules += [(f"{prefix}{name}.", inner) for name, inner in module._modules.items()]
        return found

    def _plan_for(self, inputs: Headers, parameters: Mapping[str, Tensor]) -> Plan:
        key = tuple(inputs.values())
        if (plan := self._plans.get(key)) is None:
            plan = make_plan(self._layout, inputs, _headers(parameters))
            if len(self._plans) >= PLANS_KEPT:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _module_at(self, path: str) -> nn.Module:
        module: Any = self
        for part in filter(None, path.split(".")):
            # Not add_module, which would refuse a step named `train` or `type`.
            module = module._modules.setdefault(part, nn.Module())
        return module

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_plans": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "seed" in state:  # As release 0.3 pickled it.
            self.seed = vars(self).pop("seed")


def _headers(tensors: Mapping[str, Tensor]) -> Headers:
    if not isinstance(tensors, Mapping):
        raise AssemblyError(f"A pipeline takes a dict of tensors, not {type(tensors).__name__}.")
    return {name: _header(str(name), tensor) for name, tensor in tensors.items()}


def _header(name: str, tensor: object) -> Header:
    """A batch may carry other things, such as names: they are refused only if a step reads them."""
    if isinstance(tensor, Tensor) and tensor.dtype in DTYPES.values():
        return Header(name, tuple(tensor.shape), tensor.dtype)
    return Header(name, (), None)
