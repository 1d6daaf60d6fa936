"""Tell a bug from rounding, whatever the order of summation."""

from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor

from biotorch_assembly.assembly.draws import generator
from biotorch_assembly.check.cases import FLOATS, Case
from biotorch_assembly.check.evaluation import Evaluation, Fault, evaluate, ours
from biotorch_assembly.ops.declare.signature import Tensors

# Of a tensor's largest entry. Float64's is far below the 1e-8 that one cast to float32 costs.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 5e-5}
# An ill-conditioned case allows more: this many times what rounding does to the op's own result.
NOISE_MARGIN = 10
NUDGE_ULPS = 4
NUDGES = 2


def gradient_name(result: str, argument: str) -> str:
    return f"d({result})/d({argument})"


def named(evaluation: Evaluation, case: Case) -> Tensors:
    """Results and gradients in one table, where a gradient of None counts as zeros."""
    return dict(evaluation.results) | {
        gradient_name(result, leaf): torch.zeros_like(case.tensors[leaf]) if g is None else g
        for (result, leaf), g in evaluation.gradients.items()
    }


def fault_at(name: str, error: Tensor, got: Tensor, expected: Tensor, remark: str = "") -> Fault:
    """Name the entry with the largest `error`."""
    worst = torch.unravel_index(error.double().nan_to_num(torch.inf).argmax(), error.shape)
    values = got[worst].item(), expected[worst].item()
    digits = next((n for n in (6, 12) if len({f"{v:.{n - 2}g}" for v in values}) == 2), 17)
    place = ", ".join(str(int(position)) for position in worst)
    return Fault(
        f"{name}[{place}]: got {values[0]:.{digits}g}, expected {values[1]:.{digits}g}{remark}"
    )


def require_close(
    got: Evaluation,
    expected: Evaluation,
    case: Case,
    noise: Callable[[], Mapping[str, float]],
    slack: float = 1,
) -> None:
    theirs, wanted = named(got, case), named(expected, case)
    absent = {gradient_name(*key) for key, g in got.gradients.items() if g is None}
    # A gradient that cancels to zero keeps the rounding of the others that it came from.
    steepest = max((_largest(wanted[n]) for n in wanted if n not in expected.results), default=0)
    for name, x in theirs.items():
        error = (x.double() - wanted[name].double()).abs()
        allowed = 0.0
        if x.is_floating_point():
            scale = max(1, _largest(wanted[name]), 0 if name in got.results else steepest / 10)
            allowed = TOLERANCE[case.dtype] * scale * slack
            if _largest(error) > allowed:
                allowed += NOISE_MARGIN * noise()[name]
        if wrong := int((~(error <= allowed)).sum()):
            remark = "no gradient arrives" if name in absent else f"{wrong} of {x.numel()} differ"
            raise fault_at(name, error, x, wanted[name], f" ({remark})")


def require_zero(name: str, x: Tensor, zero: Tensor) -> None:
    stray = x.double().where(zero, 0)
    if stray.any():
        raise fault_at(name, stray.abs(), x, torch.zeros_like(x), " exactly")


def require_finite(got: Evaluation, expected: Evaluation, case: Case) -> None:
    wanted = named(expected, case)
    for name, x in named(got, case).items():
        if not x.isfinite().all():
            raise fault_at(name, ~x.isfinite(), x, wanted[name])


def rounding_noise(
    case: Case, expected: Evaluation, tracked: tuple[str, ...]
) -> Callable[[], Mapping[str, float]]:
    """How far the op's own answers move in the case's dtype. It is measured only when asked for.

    The arguments move by a few units in the last place, both ways, which also finds a ReLU or a
    bin edge within reach. The op's float32 error adds what cancels inside it.
    """
    eps = torch.finfo(case.dtype).eps

    def nudged(number: int, sign: int) -> Case:
        def nudge(name: str, x: Tensor) -> Tensor:
            direction = torch.randn(x.shape, generator=generator(number, f"nudge/{name}"))
            return x * (1 + sign * NUDGE_ULPS * eps * direction.double())

        return case.plain().changed(nudge, *FLOATS)

    @cache
    def measure() -> Mapping[str, float]:
        exact = named(expected, case)
        noise = dict.fromkeys(exact, 0.0)
        others = [(nudged(number, sign), 1.0) for number in range(NUDGES) for sign in (1, -1)]
        for other, weight in [
            *others,
            (case.plain(torch.float32), eps / torch.finfo(torch.float32).eps),
        ]:
            for name, x in named(evaluate(ours(case), other, tracked), case).items():
                moved = (x.double() - exact[name].double()).nan_to_num(0, 0, 0)
                noise[name] = max(noise[name], weight * _largest(moved))
        return noise

    return measure


def _largest(x: Tensor) -> float:
    return float(x.abs().max()) if x.numel() else 0
