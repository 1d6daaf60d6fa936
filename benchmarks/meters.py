"""Time, memory and this machine's ceilings."""

import ctypes
import gc
import re
import resource
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

from biotorch_assembly.compute.allocator import keep_freed_memory
from biotorch_assembly.compute.products import linear

MAX_ROUNDS = 500
USABLE_MEMORY = 0.9


def in_new_process[T](function: Callable[..., T], *arguments: Any) -> T:
    """What earlier rows left on the heap would change how many pages a call must fault in.

    The process has the command line's allocator settings, for our side and the peers alike.
    """
    with ProcessPoolExecutor(1, get_context("forkserver"), keep_freed_memory) as pool:
        return pool.submit(function, *arguments).result()


def limit_memory() -> None:
    """Make an allocation that does not fit raise, before the kernel must kill something."""
    room = int(USABLE_MEMORY * psutil.virtual_memory().available)
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (_status("VmData") + room, hard))


def timed[T](function: Callable[[], T]) -> tuple[T, float]:
    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    started = now()
    return function(), now() - started


def with_peak[T](function: Callable[[], T], device: str) -> tuple[T, int]:
    """The result, and how many bytes above its start the call's memory rose."""
    gc.collect()
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return function(), torch.cuda.max_memory_allocated(device) - before
    ctypes.CDLL(None).malloc_trim(0)  # Or freed heap would serve the call unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak: see proc(5).
    before = _status("VmRSS")
    return function(), _status("VmHWM") - before


def _status(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def take_turns(
    timers: Sequence[Callable[[], float]], seconds: float, at_least: int = 1
) -> list[Sequence[float]]:
    """Rounds of each timer in turn, until they add up to `seconds`."""
    rounds: list[Sequence[float]] = []
    while len(rounds) < at_least or (sum(map(sum, rounds)) < seconds and len(rounds) < MAX_ROUNDS):
        rounds.append([timer() for timer in timers])
    return rounds


def medians(rounds: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


class Ceilings(NamedTuple):
    multiply_adds: float
    """Per second, by the faster of torch's product and ours."""
    bytes: float
    """Read plus written per second, in a copy between tensors too large for the cache."""


def ceilings(dtype: torch.dtype, threads: int, device: str) -> Ceilings:
    def best(function: Callable[[], object]) -> float:
        return min(seconds for (seconds,) in take_turns([lambda: timed(function)[1]], 0.3, 3))

    torch.set_num_threads(threads)
    size = 1024 if device == "cpu" else 8192
    x = torch.randn(size, size, dtype=dtype, device=device)
    source, destination = torch.ones(2, 64 << 20, device=device)
    return Ceilings(
        size**3 / min(best(lambda: x @ x), best(lambda: linear(x, x))),
        2 * source.nbytes / best(lambda: destination.copy_(source)),
    )
