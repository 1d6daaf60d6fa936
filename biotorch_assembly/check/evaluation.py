"""Call a function on a case: its results and gradients by name, and what else it did."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_exception
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.draws import generator, normal
from biotorch_assembly.check.cases import Case
from biotorch_assembly.check.strides import laid_out, strides_for
from biotorch_assembly.ops.declare.signature import Tensors

Function = Callable[..., Any]
Arguments = dict[str, dict[str, Tensor]]
OUR_MODULES = f"{__package__}."


class Fault(Exception):
    """What is wrong with the function under test."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


@dataclass(frozen=True)
class Evaluation:
    form: type
    results: Tensors
    gradients: Mapping[tuple[str, str], Tensor | None]
    """By result and argument. None where the graph does not join the two."""


def their_traceback(error: BaseException) -> str:
    """The traceback from the first frame that is not the checker's."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(OUR_MODULES):
        frames = frames.tb_next
    return "".join(format_exception(type(error), error, frames)).rstrip()


@contextmanager
def blamed(verb: str = "raised") -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        summary = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise Fault(f"{verb} {summary}", their_traceback(error)) from error


def ours(case: Case) -> Function:
    """The registered op, called as the function under test is."""
    op = case.op
    return lambda *held, **options: op.call(dict(zip(op.arguments, held, strict=True)) | options)


def cotangent(name: str, result: Tensor) -> Tensor:
    """Uneven weights on a result: under equal ones, a softmax has no gradient."""
    return normal(result.shape, generator(0, f"cotangent/{name}")).to(result)


def evaluate(
    function: Function,
    case: Case,
    tracked: tuple[str, ...] = (),
    like: Evaluation | None = None,
    arguments: Arguments | None = None,
) -> Evaluation:
    """Raises `Fault` if the function does, or if its results are not built `like` those."""
    arguments = case.arguments() if arguments is None else arguments
    leaves = {name: x.requires_grad_() for a in tracked for name, x in arguments.get(a, {}).items()}
    with torch.set_grad_enabled(bool(leaves)), blamed():
        returned = function(*arguments.values(), **case.keywords())
    form, results = results_of(returned, case, like)
    gradients: dict[tuple[str, str], Tensor | None] = {}
    for name, result in results.items():
        if like:
            _require_alike(name, result, like.results[name], case)
        if not leaves or not result.is_floating_point():
            continue
        found: tuple[Tensor | None, ...] = (None,) * len(leaves)
        if result.requires_grad:
            weights = cotangent(name, result)
            if case.strides:
                strides = strides_for("transposed", result.shape, torch.Generator())
                weights = laid_out(weights, strides)
            with torch.enable_grad(), blamed(f"the backward pass from {name} raised"):
                loss = (result * weights).sum()
                found = torch.autograd.grad(
                    loss, [*leaves.values()], retain_graph=True, allow_unused=True
                )
        gradients |= {
            (name, leaf): g if g is None else g.detach().to_dense()
            for leaf, g in zip(leaves, found, strict=True)
        }
    return Evaluation(form, {name: x.detach() for name, x in results.items()}, gradients)


def results_of(returned: Any, case: Case, like: Evaluation | None = None) -> tuple[type, Tensors]:
    """Whether a function returned a tensor, a tuple or a dict, and its results by name."""
    names = list(case.signature.outputs)
    form: type = type(returned)
    results: dict[Any, Any] = {}
    found = "None" if returned is None else f"a {form.__name__}"
    if isinstance(returned, Tensor):
        form, results = Tensor, {names[0]: returned}
    elif isinstance(returned, Mapping):
        form, results = dict, dict(returned)
        found = f"a dict of {', '.join(map(str, returned)) or 'nothing'}"
    elif isinstance(returned, tuple | list):
        form, found = tuple, f"a {form.__name__} of {len(returned)}"
        results = dict(zip(names, returned, strict=True)) if len(returned) == len(names) else {}
    wanted = like.form if like else form
    if form is not wanted or results.keys() != set(names):
        raise Fault(f"returned {found}, expected a {wanted.__name__} of {', '.join(names)}")
    for name, result in results.items():
        if not isinstance(result, Tensor):
            raise Fault(f"{name} is a {type(result).__name__}, expected a Tensor")
    return form, {name: results[name] for name in names}


def _require_alike(name: str, got: Tensor, expected: Tensor, case: Case) -> None:
    if got.shape != expected.shape:
        axes = case.signature.outputs[name].axes
        raise Fault(f"{name} has shape {[*got.shape]}, expected {[*expected.shape]} ({axes})")
    dtype = case.dtype if expected.is_floating_point() else expected.dtype
    for found, wanted in (
        (got.dtype, dtype),
        (got.device, expected.device),
        (got.layout, torch.strided),
    ):
        if found != wanted:
            raise Fault(f"{name} is {found}, expected {wanted}")
