"""The table that drives the tests: every built-in op in every mode, read off the declarations."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, get_args, get_origin

import pytest

from biotorch_assembly.check.options import BOUNDS, accepts, forms
from biotorch_assembly.ops.declare.declaration import REGISTERED, Op

BUILT_IN = {name: op for name, op in REGISTERED.items() if op.is_built_in}

# In order of preference. No two options of an op get the same one, so that a swap shows.
INTEGERS = (4, 1, 3, 20, 6, 32, 2, 5, 64)
FRACTIONS = (0.3, 0.25, 0.7, 0.9)
# Large for an eps, so that a misplaced one shows and a norm over two channels is well conditioned.
EPSILONS = (0.03, 0.02, 0.05)
LARGE = (7.0, 50.0, 3.0, 300.0)


@dataclass(frozen=True, eq=False)
class Mode:
    """An op with a value for each of its options that is a choice."""

    op: Op
    choices: dict

    @property
    def numeric_options(self):
        return [name for name in self.op.option_fields if name not in self.choices]

    @cached_property
    def numbers(self):
        """For each numeric option, a value away from its default. The op takes them together."""
        candidates = [_away_from_default(self.op, name) for name in self.numeric_options]
        for values in product(*candidates):
            numbers = dict(zip(self.numeric_options, values, strict=True))
            if len(set(values)) == len(values) and self.accepts(numbers):
                return numbers
        raise AssertionError(f"{self} accepts none of {candidates}")

    def edges(self, name):
        """A numeric option's bounds and None, or if an integer has no bounds, its extremes."""
        values = []
        for form in forms(self.op, name):
            values += [form[bound] for bound in ("minimum", "maximum") if bound in form]
            if form["type"] == "null":
                values.append(None)
            elif form["type"] == "integer":
                is_bounded = any(bound in form for bound in BOUNDS)
                values += [1, 2] if is_bounded else [-1, 0, 1, 10**20]
        return [
            value for value in dict.fromkeys(values) if self.accepts(self.numbers | {name: value})
        ]

    def accepts(self, numbers):
        return accepts(self.op, self.choices | numbers)

    def __repr__(self):
        return "-".join([self.op.name, *(f"{k}={v}" for k, v in self.choices.items())])


def _away_from_default(op, name):
    default = op.option_fields[name][1]
    kinds = {form.get("type") for form in forms(op, name)}
    if "integer" in kinds:
        candidates = INTEGERS
    elif isinstance(default, float) and default > 1:
        candidates = LARGE + FRACTIONS
    elif isinstance(default, float) and 0 < default < min(EPSILONS):
        candidates = EPSILONS
    else:
        candidates = FRACTIONS + LARGE
    # The middle serves a range that holds none of the others.
    bounds = [form[bound] for form in forms(op, name) for bound in BOUNDS if bound in form]
    middle = [type(candidates[0])(sum(bounds) / 2)] if len(bounds) == 2 else []
    return [value for value in (*candidates, *middle) if value != default]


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
