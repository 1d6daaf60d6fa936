"""Time the primitives beside plain PyTorch, and measure their memory: `make benchmark`."""

import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.cases import Case, decoder, msa, template
from biotorch_assembly.cli.terminal import print_table
from biotorch_assembly.compute.products import cpu_route

FORWARD_TARGET = 2.0
WARM_UP_SECONDS = 1
ROUNDS = {False: 31, True: 3}

TIMED = [
    *(template(mode, 256, count) for mode in ("attention", "mean") for count in (4, 16)),
    msa(128, 256),
    decoder(2048),
    decoder(8192),
]
MEASURED = [
    *(template(mode, length, 4) for mode in ("attention", "mean") for length in (256, 512, 1024)),
    *(decoder(atoms) for atoms in (8192, 32768, 131072)),
]


def median_seconds(case: Case, ragged: bool, backward: bool) -> list[float]:
    """Ours and the plain version, taking turns on the same tensors."""
    arguments = case.arguments(ragged)
    for ours, plain in zip(case.ours(*arguments), case.plain(*arguments), strict=True):
        torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    floats = [x.requires_grad_(backward) for group in arguments[:2] for x in group.values()]

    def seconds(function: Callable[..., list[Tensor]]) -> float:
        started = time.perf_counter()
        results = [result for result in function(*arguments) if result.requires_grad]
        if backward:
            torch.autograd.grad(results, floats, [result.detach() for result in results])
        del results
        return time.perf_counter() - started

    warm_at = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm_at:
        seconds(case.ours), seconds(case.plain)
    rounds = [(seconds(case.ours), seconds(case.plain)) for _ in range(ROUNDS[backward])]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def extra_bytes(case: Case) -> int:
    """The rise in peak resident memory during one call with ragged masks, less its results."""

    def status(key: str) -> int:
        return 1024 * int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    arguments = case.arguments(ragged=True)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak: see proc(5).
    before = status("VmRSS")
    results = case.ours(*arguments)
    return status("VmHWM") - before - sum(result.nbytes for result in results)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """What earlier rows left on the heap would change how many pages a call must fault in."""
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def cells(ours: float, plain: float) -> Sequence[str]:
    return f"{ours * 1000:.0f}", f"{plain * 1000:.0f}", f"{plain / ours:.1f}x"


def main() -> int:
    cpu = torch.cpu.get_capabilities()["cpu_name"]
    print(
        f"{cpu}, {torch.get_num_threads()} threads, route {cpu_route()}, torch {torch.__version__}"
    )
    rows, missed = [], []
    for case in TIMED:
        for masks in ("full", "ragged"):
            forward, both = (
                in_new_process(median_seconds, case, masks == "ragged", backward)
                for backward in (False, True)
            )
            rows.append([case.name, masks, *cells(*forward), *cells(*both)])
            if forward[1] / forward[0] < FORWARD_TARGET:
                missed.append(f"{case.name}, {masks} masks")
    times = ["ms", "plain ms", "gain"]
    print_table(["float32", "masks", *times, "with backward, ms", *times[1:]], rows, numbers=6)
    if sys.platform == "linux":
        extras = [
            [case.name, f"{in_new_process(extra_bytes, case) / 1e6:.0f}"] for case in MEASURED
        ]
        print_table(["\nInference", "MB beyond inputs and outputs"], extras, numbers=1)
    for name in missed:
        print(f"Below the forward target of {FORWARD_TARGET}x: {name}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
