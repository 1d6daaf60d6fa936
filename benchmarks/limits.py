"""Limits on our side alone: inference memory, and what the interfaces add to the ops."""

import hashlib
import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from safetensors.torch import save_file

import biotorch_assembly
from benchmarks import inputs, meters, sides
from benchmarks.cases import Case, Config
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.plan import plan_run

RUN = Path(__file__).parents[1] / "run.py"
START_ROUNDS, FILE_ROUNDS, PLAN_ROUNDS = 5, 3, 5
DRAWN_PER_ROUND = {"masks": {"pair_mask": {"source": "bernoulli", "keep": 0.9, "per_round": True}}}


class Measured(NamedTuple):
    value: float
    limit: float
    unit: str
    detail: str = ""


class Check(NamedTuple):
    case: Case
    """Its words label and select the row, and its lengths size it."""
    measure: Callable[[Case, Namespace], Measured]


def _ours(case: Case, settings: Namespace) -> tuple[sides.Side, partial[sides.Side]]:
    """Our side on ragged masks, and a way to get the same through the functions alone."""
    torch.set_num_threads(settings.threads)
    tensors = inputs.payloads(case, settings.device) | inputs.masks(case, "ragged", settings.device)
    arguments = case, sides.model_for(case, settings.device), tensors
    by_hand = partial(sides.through_functions, biotorch_assembly, *arguments, {})
    return sides.ours(*arguments, {}), by_hand


@torch.no_grad()
def memory(megabytes: float | None, case: Case, settings: Namespace) -> Measured:
    """Beyond inputs and outputs. With no limit in megabytes, it is three pair tensors."""
    results, peak = meters.with_peak(_ours(case, settings)[0].forward, settings.device)
    extra = peak - sum(x.nbytes for x in results.values())
    if megabytes:
        return Measured(extra / 1e6, megabytes, " MB")
    return Measured(extra / results["pair"].nbytes, 3, " pair tensors", f"{extra / 1e6:.0f} MB")


def pipeline_overhead(case: Case, settings: Namespace) -> Measured:
    pipeline, by_hand = _ours(case, settings)
    timers = [partial(side.seconds, "pair", [], None) for side in (pipeline, by_hand())]
    rounds = meters.take_turns(timers, settings.seconds * 4, 4)[1:]
    detail = "{:.1f} ms; its functions, called by hand, {:.1f} ms"
    detail = detail.format(*(1000 * seconds for seconds in meters.medians(rounds)))
    return Measured(100 * (median(a / b for a, b in rounds) - 1), 3, "%", detail)


def _python(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    return meters.timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[1]


def _run(settings: Namespace, *arguments: str) -> float:
    """The seconds that a command takes outside its ops."""
    with TemporaryDirectory() as folder:
        out = Path(folder, "run")
        where = f"out={out}", f"threads={settings.threads}", f"device={settings.device}"
        seconds = _python(RUN, *arguments, *where)
        steps = json.loads((out / "manifest.json").read_text())["steps"]
    return seconds - sum(step["seconds"] for step in steps)


def start_overhead(case: Case, settings: Namespace) -> Measured:
    timers = [
        partial(_run, settings, "op=template_pair_attention"),
        partial(_python, "-c", "import torch"),
    ]
    run, bare = meters.medians(meters.take_turns(timers, 0, START_ROUNDS))
    return Measured(run - bare, 0.7, " s", f"{run:.2f} s; `import torch` {bare:.2f} s")


def file_overhead(case: Case, settings: Namespace) -> Measured:
    """A `layer_norm` of a file, less the op itself and less the same command on a tiny file."""

    def read_hash_write() -> None:
        content = big.read_bytes()
        hashlib.sha256(content)
        with Path(folder, "copy").open("wb") as copy:
            copy.write(content)
            os.fsync(copy.fileno())
        Path(folder, "copy").unlink()

    with TemporaryDirectory() as folder:
        big, tiny = Path(folder, "big.safetensors"), Path(folder, "tiny.safetensors")
        for file, rows in (big, case.lengths["MB"] * 1000), (tiny, 1):
            save_file({"input": torch.randn(rows, 250)}, file)
        timers: list[Callable[[], float]] = [
            partial(_run, settings, "op=layer_norm", "weights=random", f"inputs={file}")
            for file in (big, tiny)
        ]
        timers.append(lambda: meters.timed(read_hash_write)[1])
        run, start, bare = meters.medians(meters.take_turns(timers, 0, FILE_ROUNDS))
    detail = f"{run - start:.2f} s beyond start-up and the op; read, hash and write {bare:.2f} s"
    return Measured((run - start) / bare, 1.5, "x", detail)


def planning(keys: Config, case: Case, settings: Namespace) -> Measured:
    """From a validated config of a trunk to its schedule."""
    sources = {"inputs": "random", "weights": "random"}
    config = load_config("pair_trunk", {"repeat": case.lengths["depth"], **sources, **keys})
    timers = [lambda: meters.timed(lambda: plan_run(config))[1]]
    (seconds,) = meters.medians(meters.take_turns(timers, 0, PLAN_ROUNDS))
    return Measured(seconds, 1, " s")


CHECKS = {
    "memory": [
        Check(Case("template_attention", {"N": 1024, "T": 4}), partial(memory, 256)),
        Check(Case("atom_decoder", {"A": 100_000}), partial(memory, 1000)),
        Check(Case("pair_trunk", {"N": 1024, "depth": 2}), partial(memory, None)),
    ],
    "overhead": [
        Check(Case("command_start", {}), start_overhead),
        Check(Case("command_file", {"MB": 1000}), file_overhead),
        Check(Case("template_to_trunk", {"N": 32, "T": 4, "depth": 1}), pipeline_overhead),
        Check(Case("pair_trunk", {"N": 16, "depth": 4}), pipeline_overhead),
        Check(Case("esmfold2_pair_stack", {"N": 32, "depth": 1}), pipeline_overhead),
        Check(Case("planning", {"depth": 768}), partial(planning, {})),
        Check(Case("planning_per_round", {"depth": 768}), partial(planning, DRAWN_PER_ROUND)),
    ],
}
