"""Run every property against a function."""

import inspect
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import torch

from biotorch_assembly.assembly.config.registry import all_ops, find_op
from biotorch_assembly.check import options
from biotorch_assembly.check.cases import FLOATS, Recipe, draw
from biotorch_assembly.check.evaluation import Fault, Function, evaluate
from biotorch_assembly.check.properties import PROPERTIES, Mode
from biotorch_assembly.check.report import Report, Verdict
from biotorch_assembly.check.saved import save_case, spelt
from biotorch_assembly.check.trials import Failure, attempt, prepare, shrink
from biotorch_assembly.errors import AssemblyError, suggest
from biotorch_assembly.ops.declare.declaration import Op


def check_op(
    op: str,
    function: Function,
    *,
    only: Collection[str] = (),
    seed: int = 0,
    gradients: bool = True,
    float64: bool = True,
    out: str | Path | None = None,
) -> Report:
    """Assert that `function` implements the op of that name, as in a test.

    Raises `AssertionError` with the report. The arguments are those of `grade`, except that
    failing cases go to a new temporary folder by default.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    out = out or Path(tempfile.gettempdir(), f"check_{uuid4().hex}")
    report = grade(
        op, function, only=only, seed=seed, gradients=gradients, float64=float64, out=out
    )
    if not report.passed:
        raise AssertionError(f"{', '.join(report.failed)} failed\n{report}")
    return report


def grade(
    op: str,
    function: Function,
    *,
    only: Collection[str] = (),
    seed: int = 0,
    gradients: bool = True,
    float64: bool = True,
    out: str | Path | None = None,
    on_verdict: Callable[[Verdict], None] = lambda verdict: None,
) -> Report:
    """Compare `function` with the registered op of that name, property by property.

    Args:
        only: The properties to try; by default all.
        seed: Another seed draws other cases.
        gradients: False for a function without a backward pass.
        float64: False for a function that takes only float32.
        out: A new or empty folder for the failing cases; by default they are not saved.
        on_verdict: Receives each verdict as soon as it is known.
    """
    declared, names = registered(op), _chosen(only)
    if not callable(function):
        raise AssemblyError(f"check needs a function, not a {type(function).__name__}.")
    # Without a float among its arguments, an op has no way to be asked for float64.
    float64 = float64 and bool(declared.any_mode.held_by(*FLOATS))
    left_out = [name for name, on in {"gradients": gradients, "float64": float64}.items() if not on]
    folder = _unused(Path(out)) if out else None

    def recipes(name: str) -> Iterator[Recipe]:
        for recipe in (recipe for mode in modes for recipe in PROPERTIES[name](mode)):
            recipe = recipe if gradients else replace(recipe, tracked=())
            yield recipe if float64 else replace(recipe, dtype=torch.float32)

    verdicts, side_effects = list[Verdict](), list[Failure]()
    # The caller may be a test under inference_mode, and the function may reseed torch.
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        modes = [Mode(declared, given, seed) for given in options.modes(declared)]
        for name in (name for name in names if name not in left_out):
            verdict = _judge(declared, function, name, recipes(name), side_effects)
            alike = (v.name for v in verdicts if v.failure and v.finding == verdict.finding)
            verdict = replace(verdict, same_as=next(alike, None))
            if verdict.failure and folder:
                save_case(verdict.failure.trial, file := folder / f"{name}.safetensors")
                verdict = replace(verdict, file=file)
            on_verdict(verdict)
            verdicts.append(verdict)
        notes = list(_notes(modes[0], function))
    notes += [f"checked without {name}." for name in left_out]
    if not any(verdict.cases for verdict in verdicts):
        raise AssemblyError(f"Nothing was checked: {', '.join(names)} does not apply to {op}.")
    name = getattr(function, "__name__", "")
    return Report(op, name if name.isidentifier() else "function", verdicts, notes)


def registered(name: str) -> Op:
    if not isinstance(name, str):
        raise AssemblyError("Name the op first, as a string, and then give your function.")
    if op := find_op(name):
        # A version that is written to the op's required arguments alone is right.
        return replace(
            op, common=op.common.required, when={k: s.required for k, s in op.when.items()}
        )
    raise AssemblyError(f"There is no op {name}. {suggest(name, all_ops())}")


def _chosen(only: Collection[str]) -> list[str]:
    only = [only] if isinstance(only, str) else only
    for name in only:
        if name not in PROPERTIES:
            raise AssemblyError(f"There is no property {name}. {suggest(name, PROPERTIES)}")
    return [name for name in PROPERTIES if name in only or not only]


def _unused(folder: Path) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AssemblyError(f"{folder} is not an empty folder. Choose another out.")
    return folder


def _judge(
    op: Op, function: Function, name: str, recipes: Iterator[Recipe], side_effects: list[Failure]
) -> Verdict:
    cases = 0
    for recipe in recipes:
        if not (trial := prepare(op, recipe)):
            continue
        cases += 1
        effects: list[Fault] = []
        failure = attempt(function, trial, effects)
        if effects and not side_effects:
            about_effects = replace(trial, recipe=replace(recipe, aspect="effects"))
            side_effects.append(Failure(about_effects, effects[0]))
        if recipe.aspect == "effects" and side_effects:
            failure = side_effects[0]
        if failure:
            return Verdict(name, cases, shrink(function, failure))
    return Verdict(name, cases)


def _notes(mode: Mode, function: Function) -> Iterator[str]:
    if inspect.unwrap(function) is inspect.unwrap(mode.op.function):
        yield "this is the registered op itself, so it is compared with itself."
    case, accepted = draw(mode.op, replace(mode.base, dtype=torch.float32)), []
    for name, value in options.refused(mode.op, case.options):
        try:
            evaluate(function, replace(case, options={**case.options, name: value}))
        except Fault as fault:
            if isinstance(fault.__cause__, ValueError):
                continue
        accepted += spelt({name: value})
    if accepted:
        yield f"unlike the op, it raises no ValueError for {', '.join(accepted)}."
