"""Put a function through one case, and shrink a case that it fails."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch

from biotorch_assembly.check import probes
from biotorch_assembly.check.cases import Case, Recipe, draw
from biotorch_assembly.check.comparison import (
    gradient_name,
    named,
    require_close,
    require_finite,
    require_zero,
    rounding_noise,
)
from biotorch_assembly.check.effects import require_same, watched
from biotorch_assembly.check.evaluation import Evaluation, Fault, Function, evaluate
from biotorch_assembly.check.options import accepts, complete
from biotorch_assembly.check.sizes import fitted
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Tensors

# A logit of 1e4 carries 1e4 times the rounding into its weight.
HUGE_SLACK = 1e2
# A small random mask seldom has the pattern that a bug needs, and is quick to draw again.
SHRINK_SEEDS, SMALL_MASK_SEEDS, SMALL = 2, 10, 4
ORDINARY = {
    "layout": None,
    "poison": None,
    "huge": None,
    "gain": 1,
    "indices": "scattered",
    "masks": "full",
}


@dataclass(frozen=True)
class Trial:
    """A case with the op's own answer to it."""

    recipe: Recipe
    case: Case
    """What the function is given."""
    clean: Case
    """The same with zeros in place of poison."""
    expected: Evaluation
    excluded: Tensors
    """By activation, the entries that take poison."""
    zeros: Tensors
    """By result or gradient, the entries that must be exactly 0."""


@dataclass(frozen=True)
class Failure:
    trial: Trial
    fault: Fault


def prepare(op: Op, recipe: Recipe) -> Trial | None:
    """None if the op itself does not define the case."""
    poison = None if recipe.poison is None else 0
    if not (trial := _answered(op, replace(recipe, dtype=torch.float64, poison=poison))):
        return None
    case = clean = replace(trial.clean, dtype=recipe.dtype)
    if recipe.poison is not None:
        case = probes.filled(clean, trial.excluded, recipe.poison)
    return replace(trial, recipe=recipe, case=case, clean=clean)


@lru_cache(maxsize=1)
def _answered(op: Op, recipe: Recipe) -> Trial | None:
    """Successive recipes that differ only in dtype or poison share this work."""
    ordinary = clean = draw(op, recipe)
    excluded: Tensors = {}
    if recipe.huge:
        clean = ordinary.scaled(*recipe.huge)
    if recipe.poison is not None:
        if not (excluded := probes.excluded_payloads(ordinary) or {}):
            return None
        clean = probes.filled(ordinary, excluded, 0)
    if not (expected := probes.answer(clean, recipe.tracked)):
        return None
    if recipe.indices == "far":
        # Far indices are tried only where they are excluded, and not used as numbers.
        near = probes.answer(draw(op, replace(recipe, indices="outside")), recipe.tracked)
        if not probes.agree(near, expected, clean, 1e-10):
            return None
    zeros = {gradient_name(r, x): excluded[x] for r, x in expected.gradients if x in excluded}
    if recipe.aspect == "zeros" and (usual := probes.answer(ordinary)):
        # Taken at ordinary magnitudes, where no weight is zero by underflow.
        zeros |= {n: (x == 0) & (expected.results[n] == 0) for n, x in usual.results.items()}
    return Trial(recipe, clean, clean, expected, excluded, zeros)


def attempt(function: Function, trial: Trial, effects: list[Fault]) -> Failure | None:
    """Side effects are added to `effects`, and fail only a trial that is about them."""
    earlier = len(effects)
    try:
        _require_right(watched(function, trial.case.op.arguments, effects), trial)
    except Fault as fault:
        if trial.recipe.aspect != "effects" or len(effects) == earlier:
            return Failure(trial, fault)
    if trial.recipe.aspect == "effects" and len(effects) > earlier:
        return Failure(trial, effects[earlier])
    return None


def _require_right(function: Function, trial: Trial) -> None:
    recipe, case, expected = trial.recipe, trial.case, trial.expected
    noise = rounding_noise(trial.clean, expected, recipe.tracked)
    # Many functions take another path when nothing requires a gradient.
    for tracked in dict.fromkeys([(), recipe.tracked]):
        got = evaluate(function, case, tracked, expected)
        if recipe.aspect in ("structure", "effects"):
            continue
        if recipe.huge:
            # The gradient of a saturated softmax is rounding times the factor.
            require_finite(got, expected, case)
            require_close(replace(got, gradients={}), expected, case, noise, HUGE_SLACK)
        else:
            require_close(got, expected, case, noise)
        for name, x in named(got, case).items():
            if name in trial.zeros:
                require_zero(name, x, trial.zeros[name])
    if recipe.aspect == "effects":
        _require_no_memory(function, trial)


def _require_no_memory(function: Function, trial: Trial) -> None:
    """Update the arguments in place, as an optimiser does, and call again with the same objects."""
    case = trial.case.plain(trial.case.dtype)
    other = draw(case.op, replace(trial.recipe, seed=trial.recipe.seed + 1, layout=None))
    arguments = other.arguments()
    tensors = {name: x for held in arguments.values() for name, x in held.items()}
    try:
        first = evaluate(function, other, arguments=arguments).results
    except Fault:
        return  # Another property's business.
    given = {x.untyped_storage().data_ptr() for x in tensors.values()}
    kept = {n: x.clone() for n, x in first.items() if x.untyped_storage().data_ptr() not in given}
    for name, x in tensors.items():
        if x.shape != case.tensors[name].shape:
            return  # Reshaped in place, which is a side effect already on record.
        x.detach().copy_(case.tensors[name])
    again = evaluate(function, case, like=trial.expected, arguments=arguments)
    for name, x in kept.items():
        require_same(name, first[name], x, "a later call overwrote this result")
    again = replace(again, results={name: x.clone() for name, x in again.results.items()})
    fresh = evaluate(function, case, like=trial.expected)
    if all(x.isfinite().all() for x in fresh.results.values()):
        try:
            require_close(again, fresh, case, rounding_noise(trial.clean, trial.expected, ()))
        except Fault as fault:
            raise Fault(f"{fault}, after an earlier call with the same tensor objects") from None


def shrink(function: Function, failure: Failure) -> Failure:
    """Drop each oddity and shorten each axis, for as long as the function fails in the same way."""
    op = failure.trial.case.op

    def still_fails(**changes: Any) -> bool:
        nonlocal failure
        recipe = replace(failure.trial.recipe, **changes)
        by_chance = recipe.masks != "full" and max(recipe.sizes.values()) <= SMALL
        seeds = SMALL_MASK_SEEDS if by_chance else SHRINK_SEEDS
        for seed in range(recipe.seed, recipe.seed + seeds):
            trial = prepare(op, replace(recipe, seed=seed))
            found = trial and attempt(function, trial, [])
            if found and _kind(found.fault) == _kind(failure.fault):
                failure = found
                return True
        return False

    for name, ordinary in ORDINARY.items():
        if getattr(failure.trial.recipe, name) != ordinary:
            still_fails(**{name: ordinary})
    for name in failure.trial.recipe.options:
        fewer = {key: value for key, value in failure.trial.recipe.options.items() if key != name}
        if accepts(op, fewer) and op.signature(complete(op, fewer)) == failure.trial.case.signature:
            still_fails(options=fewer)
    sizes = failure.trial.recipe.sizes
    for axis in sorted(sizes, key=sizes.__getitem__, reverse=True):
        passing, failing = 0, sizes[axis]
        while failing - passing > 1:
            # Most bugs need a size of 1 or 2. Past those, bisect.
            size = passing + 1 if passing < 2 else (passing + failing) // 2
            shorter = fitted(op, {**failure.trial.recipe.sizes, axis: size})
            if shorter[axis] == size and still_fails(sizes=shorter):
                failing = size
            else:
                passing = size
    return failure


def _kind(fault: Fault) -> tuple[str, bool]:
    """The message up to its first index or number, and whether it is about a NaN."""
    return re.split(r"\[|\b\d", str(fault))[0], "got nan" in str(fault)
