"""Time and memory of a function beside the op's, at published sizes."""

import math
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch.profiler import ProfilerActivity, profile

from biotorch_assembly.check import options, sizes
from biotorch_assembly.check.cases import FLOATS, Case, draw
from biotorch_assembly.check.comparison import require_close, rounding_noise
from biotorch_assembly.check.evaluation import Function, blamed, evaluate, ours, results_of
from biotorch_assembly.check.properties import Mode
from biotorch_assembly.ops.declare.declaration import Op

ROUNDS = 5
# Without published sizes, axes start at this length and halve until every tensor is small enough.
GUESSED_LENGTH = 128
GUESSED_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Cost:
    """Each pair is the function's figure, then the op's."""

    case: Case
    backward: bool
    seconds: list[float]
    peak_bytes: list[int]


def costs(op: Op, function: Function, *, gradients: bool = True) -> Iterator[Cost]:
    """For each mode, forward and with backward. Raises `Fault` if results differ."""
    for mode in (Mode(op, given, seed=0) for given in options.modes(op)):
        recipe = replace(mode.base, dtype=torch.float32, masks="full", indices="ordered")
        case = draw(op, replace(recipe, sizes=_sizes(mode)))
        expected = evaluate(ours(case), case.plain())
        got = evaluate(function, case, like=expected)
        require_close(got, expected, case, rounding_noise(case, expected, ()))
        for backward in (False, True) if gradients else (False,):
            calls = [_call(f, case, backward) for f in (function, ours(case))]
            peaks = [_peak_bytes(call) for call in calls]  # This also warms both up.
            rounds = [[_seconds(call) for call in calls] for _ in range(ROUNDS)]
            yield Cost(case, backward, [*map(statistics.median, zip(*rounds, strict=True))], peaks)


def _sizes(mode: Mode) -> sizes.Sizes:
    specs, batch = mode.signature.inputs.values(), next(iter(mode.sizes))
    guess = GUESSED_LENGTH
    while True:
        found = {a: mode.op.published.get(a, 1 if a == batch else guess) for a in mode.sizes}
        largest = max((math.prod(sizes.shape(spec, found)) for spec in specs), default=0)
        if largest <= GUESSED_ELEMENTS or guess == 2:
            return sizes.fitted(mode.op, found)
        guess //= 2


def _call(function: Function, case: Case, backward: bool) -> Callable[[], None]:
    arguments = case.arguments()
    leaves = [x.requires_grad_(backward) for a in FLOATS for x in arguments.get(a, {}).values()]

    def call() -> None:
        with torch.set_grad_enabled(backward), blamed():
            _, results = results_of(function(*arguments.values(), **case.keywords()), case)
            if ends := [x for x in results.values() if x.requires_grad]:
                torch.autograd.grad(ends, leaves, [x.detach() for x in ends], allow_unused=True)

    return call


def _seconds(call: Callable[[], None]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _peak_bytes(call: Callable[[], None]) -> int:
    """The most that torch's allocator holds for the call at once, its results included."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler logs each start and stop.
    with profile(
        activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True
    ) as recorded:
        call()
    events = [e for e in recorded.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events), default=0)
