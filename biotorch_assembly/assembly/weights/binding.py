"""From a config to its rounds and the header of each parameter, one stage after another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.weights.implied_options import apply_options
from biotorch_assembly.assembly.weights.selection import open_weights, select, select_example
from biotorch_assembly.assembly.weights.unrolling import Round, Unrolled, unroll
from biotorch_assembly.files.state_dicts import StateDict
from biotorch_assembly.files.tensors import Header

__all__ = ["BoundConfig", "Round", "Unrolled", "bind_weights"]


@dataclass
class BoundConfig:
    config: Config
    """With the options that its parameter files call for."""
    root: Unrolled
    parameters: dict[str, Header | None]
    """By `state_dict` key. None stands for a random parameter."""
    notes: list[str]
    uses_example: bool
    must_keep_all: Mapping[str, Mapping[str, str]]
    """By step and mask: why a checkpoint's result cannot be had if it excludes anything."""
    config_files: list[Path]

    def release_state_dicts(self) -> None:
        """Once the parameters are read, so that a model does not keep its caller's tensors."""
        for step in self.config.root.walk():
            for source in (*(step.fields.weights or ()), *(step.fields.example.weights or ())):
                if isinstance(source, StateDict):
                    source.release()


def bind_weights(config: Config) -> BoundConfig:
    selections = list(select(config.root, open_weights(config.root)))
    root, option_notes = apply_options(config.root, selections)
    example = select_example(config)
    unrolled, parameters, notes, used = unroll(root, [*example, *selections])
    return BoundConfig(
        replace(config, root=root),
        unrolled,
        parameters,
        list(dict.fromkeys([*option_notes, *notes])),
        not used.isdisjoint(example),
        {key: masks for each in selections for key, masks in each.must_keep_all.items()},
        [file for each in selections for file in each.config_files],
    )
