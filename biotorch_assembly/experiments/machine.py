"""What a run records of the machine, and what it sets on it."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy
import psutil
import safetensors
import torch

from biotorch_assembly import __version__
from biotorch_assembly.compute.kernels import cpu_route

PACKAGE = "biotorch_assembly"
# See proc_pid_clear_refs(5).
RESET_PEAK_RESIDENT_SIZE = b"5"


def environment(device: torch.device) -> dict[str, Any]:
    return {
        PACKAGE: __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": numpy.__version__,
        "safetensors": safetensors.__version__,
        "platform": platform.platform(),
        "cpu": torch.cpu.get_capabilities().get("cpu_name"),
        "cpu_instructions": torch.backends.cpu.get_cpu_capability(),
        "cpu_route": cpu_route(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def reset_peak_memory(device: torch.device) -> None:
    """So that a job does not report the peak of an earlier one. On a CPU only Linux can."""
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats(device)
    elif sys.platform == "linux":
        with suppress(OSError):  # Some containers forbid it.
            Path("/proc/self/clear_refs").write_bytes(RESET_PEAK_RESIDENT_SIZE)


def peak_memory(device: torch.device) -> int:
    """In bytes: of tensors on a GPU, and otherwise of the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":
        peaks = re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())
        return 1024 * int(peaks[0]) if peaks else psutil.Process().memory_info().rss
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
