"""What a sweep costs per job beyond the computation: `python -m benchmarks.sweep`."""

import csv
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from biotorch_assembly.cli.terminal import print_table
from biotorch_assembly.files.shipped import ROOT

JOBS = 200
TARGET_MS = 250


def seconds_of(choice: str, out: Path) -> float:
    """The whole command, with the start of Python and the summary."""
    command = [sys.executable, str(ROOT / "run.py"), "-m", choice, f"seed=range({JOBS})"]
    started = time.perf_counter()
    subprocess.run([*command, f"out={out}"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> int:
    rows, worst = [], 0.0
    for choice in ("op=template_pair_attention", "pipeline=template_to_trunk"):
        with TemporaryDirectory() as folder:
            whole, again = (seconds_of(choice, Path(folder)) for _ in range(2))
            with Path(folder, "summary.csv").open(newline="") as file:
                computing = sum(float(row["seconds"]) for row in csv.DictReader(file))
        per_job = [1000 * seconds / JOBS for seconds in (computing, whole - computing, again)]
        worst = max(worst, per_job[1])
        rows.append([choice, *(f"{milliseconds:.1f}" for milliseconds in per_job)])
    print_table([f"{JOBS} jobs, ms per job", "computing", "overhead", "when done"], rows, numbers=3)
    return int(worst >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
