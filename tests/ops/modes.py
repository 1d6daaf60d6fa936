"""The table that drives the tests: every built-in op in every mode, read off the declarations."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args, get_origin

import pytest

from biotorch_assembly.ops.declare.declaration import REGISTERED, Op

BUILT_IN = {name: op for name, op in REGISTERED.items() if op.is_built_in}

# Values for the numeric options: first one away from the default, then the edges.
NUMBERS = {
    # Large, so that a misplaced eps shows and a norm over one or two channels is well conditioned.
    "eps": [0.03],
    "mean_eps": [0.25, 0.0],
    "sequence_dropout": [0.3, 0.0],
    "radius": [4, -1, 0, 1, 10**20],
    "num_tokens": [4, None, 1],
    "head_dim": [20, None],
    "spatial_pairs": [1, 0, 2],
    "uid_pairs": [3, 0],
    "spatial_base": [7.0],
    "uid_base": [50.0],
}


@dataclass(frozen=True, eq=False)
class Mode:
    """An op with a value for each of its options that is a choice."""

    op: Op
    choices: dict

    @property
    def numeric_options(self):
        return [name for name in self.op.option_fields if name not in self.choices]

    def __repr__(self):
        return "-".join([self.op.name, *(f"{k}={v}" for k, v in self.choices.items())])


def modes_of(op):
    values = {
        name: (True, False) if field.annotation is bool else get_args(field.annotation)
        for name, field in op.options_model.model_fields.items()
        if field.annotation is bool or get_origin(field.annotation) is Literal
    }
    return [Mode(op, dict(zip(values, row, strict=True))) for row in product(*values.values())]


MODES = [mode for op in BUILT_IN.values() for mode in modes_of(op)]


def each_mode(where=lambda mode: True):
    """Run a test once per `mode`."""
    chosen = list(filter(where, MODES))
    assert chosen, "pytest would skip a test that no mode is left for"
    return pytest.mark.parametrize("mode", chosen, ids=repr)


def first_mode(name):
    return modes_of(BUILT_IN[name])[0]
