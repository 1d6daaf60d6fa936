"""Time the ops and pipelines beside their fastest peers, and print Markdown tables. Linux only."""

import math
import multiprocessing
import os
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import torch

from benchmarks import cases, limits, meters, upstream
from benchmarks.cases import Case
from benchmarks.comparison import Row, compare
from benchmarks.inputs import dtype_of
from biotorch_assembly.compute.kernels import cpu_route

COMPARISONS = {"table": cases.table_cases, "edges": cases.edge_cases}
GROUPS = [*COMPARISONS, *limits.CHECKS]
COMPARISON_HEADER = (
    "Row | Masks | Pass | Ours, ms | Peer, ms | Fastest peer | Gain | Target | Met "
    "| Ours, MB | Peer, MB | Half the memory | Share of ceiling | Rounds"
)
TINY_ALLOWANCE_SECONDS = 100e-6


def parse(arguments: list[str] | None) -> Namespace:
    def length(text: str) -> tuple[str, int]:
        axis, value = text.split("=")
        return axis, int(value)

    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "words",
        nargs="*",
        help="keep the rows that have all these words, as in `triangle_* N=128 ragged forward`; "
        "a comma means or, and `backward` is forward + backward",
    )
    add("--peers", type=Path, metavar="FOLDER", help="holds checkouts openfold/ and RFdiffusion/")
    add("--group", action="append", choices=[*GROUPS, "all"], help="repeatable; default: table")
    add("--size", action="append", type=length, default=[], metavar="N=256", help="repeatable")
    add("--plain", action="store_true", help="compare with plain PyTorch only")
    add("--variant", default="", help="try only the peers with this text in their name")
    parser.set_defaults(compile="fastest")
    add("--no-compile", dest="compile", action="store_const", const="none", help="compile no peer")
    add(
        "--compile-all",
        dest="compile",
        action="store_const",
        const="all",
        help="compile every peer; by default, the upstream class that is fastest in eager mode",
    )
    add("--trials", action="store_true", help="print each peer's trial time to stderr")
    add("--seconds", type=float, default=1.5, help="of turns per row; default: %(default)s")
    add("--rounds", type=int, default=3, help="the fewest turns per row; default: %(default)s")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--device", choices=["cpu", "cuda"], default="cpu")
    settings = parser.parse_intermixed_args(arguments)
    settings.group = GROUPS if "all" in (settings.group or ()) else settings.group or ["table"]
    if settings.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"--device cuda: torch {torch.__version__} sees no GPU")
    checkouts = upstream.CHECKOUTS.values()
    if settings.peers and not any((settings.peers / path).is_dir() for path in checkouts):
        parser.error(f"{settings.peers} holds neither {' nor '.join(checkouts)}")
    if not any(chosen(group, settings) for group in settings.group):
        parser.error(f"no row has all of {settings.words}. Names: {', '.join(cases.SUBJECTS)}")
    return settings


def chosen(group: str, settings: Namespace) -> list[Case]:
    def wanted(*words: str) -> bool:
        return all(
            any(fnmatchcase(word, pattern) for word in words for pattern in either.split(","))
            for either in settings.words
        )

    checks = limits.CHECKS.get(group)
    kept = []
    for case in [check.case for check in checks] if checks else COMPARISONS[group]():
        case = case.resized(dict(settings.size))
        masks = [kind for kind in case.masks if wanted(*case.words, case.direction, kind)]
        if masks and (case := replace(case, masks=masks)) not in kept:
            kept.append(case)
    return kept


@cache
def ceilings(dtype: torch.dtype, threads: int, device: str) -> meters.Ceilings:
    return meters.in_new_process(meters.ceilings, dtype, threads, device)


def share_of_ceiling(case: Case, row: Row, settings: Namespace) -> str:
    """The least time that the products or the bytes need, over ours. Padding counts as work."""
    threads = 1 if case.edge == "one_thread" else settings.threads
    ceiling = ceilings(dtype_of(case), threads, settings.device)
    work = case.sizes.B * case.subject.multiply_adds(case.sizes) * (3 if case.backward else 1)
    floor, kind = max(
        (work / ceiling.multiply_adds, "product"), (row.moved_bytes / ceiling.bytes, "copy")
    )
    return f"{floor / row.seconds[0]:.0%} {kind}"


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def comparison_cells(case: Case, row: Row, settings: Namespace) -> list[str]:
    cells = [" ".join(case.words), row.masks, "+ backward" if case.backward else "forward"]
    if not row.seconds:
        why = f"**failed**: {row.failure}" if row.failure else "skipped: does not fit in memory"
        return [*cells, "", "", why, *[""] * 8]
    ours, theirs = row.seconds
    close = case.edge == "tiny" and ours - theirs <= TINY_ALLOWANCE_SECONDS
    met = verdict(row.gain >= case.target or close)
    unfit = [name for name, seconds in row.trial.items() if math.isinf(seconds)]
    return [
        *cells,
        *(figure(1000 * seconds) for seconds in row.seconds),
        row.peer + (f" (out of memory: {'; '.join(unfit)})" if unfit else ""),
        f"{row.gain:.2f}x",
        f"{case.target:g}x",
        f"**differs** in {', '.join(row.disagreements)}" if row.disagreements else met,
        *(f"{peak / 1e6:.0f}" for peak in row.peaks),
        verdict(2 * row.peaks[0] <= row.peaks[1]) if case.backward and not case.edge else "",
        share_of_ceiling(case, row, settings),
        str(row.rounds),
    ]


def show(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def show_header(group: str, header: str) -> None:
    print(f"\n## {group.capitalize()}\n")
    show([header])
    show(["---"] * (header.count("|") + 1))


def show_comparisons(group: str, selection: list[Case], settings: Namespace) -> Iterator[Row]:
    show_header(group, COMPARISON_HEADER)
    for case in selection:
        try:
            rows = meters.in_new_process(compare, case, settings)
        except Exception as error:  # One broken row must not cost a long run its others.
            traceback.print_exc()
            rows = [Row(masks, failure=type(error).__name__) for masks in case.masks]
        for row in rows:
            show(comparison_cells(case, row, settings))
            for name, seconds in row.trial.items() if settings.trials else ():
                print(f"    {name}: {figure(1000 * seconds)} ms", file=sys.stderr)
            yield row


def show_limits(group: str, selection: list[Case], settings: Namespace) -> None:
    show_header(group, "Row | Measured | Limit | Met | Detail")
    measures = {check.case.name: check.measure for check in limits.CHECKS[group]}
    for case in selection:
        value, limit, unit, detail = meters.in_new_process(measures[case.name], case, settings)
        cells = [figure(value) + unit, f"{limit:g}{unit}", verdict(value <= limit), detail]
        show([" ".join(case.words), *cells])


def main(arguments: list[str] | None = None) -> int:
    """Exits with 1 if results differ or a row fails. A missed target is only a figure."""
    settings = parse(arguments)
    # Compile workers would start up beside the timings.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    modules = ["benchmarks.comparison", "benchmarks.limits"]
    if "table" in settings.group and not settings.plain:
        modules += [upstream.ESMFOLD, upstream.ESMFOLD2, "scipy.stats"]
        modules += ["torch._inductor.compile_fx"] if settings.compile != "none" else []
    multiprocessing.set_forkserver_preload(modules)

    cpu = f"{torch.cpu.get_capabilities()['cpu_name']}, {settings.threads} threads, {cpu_route()}"
    machine = cpu if settings.device == "cpu" else torch.cuda.get_device_name(settings.device)
    ceiling = ceilings(torch.float32, settings.threads, settings.device)
    print(
        f"{machine}; torch {torch.__version__}. Ceilings: {2e-9 * ceiling.multiply_adds:.0f} "
        f"GFLOP/s in a float32 matrix product, {1e-9 * ceiling.bytes:.0f} GB/s read and written "
        "in a copy."
    )
    rows: list[Row] = []
    for group in settings.group:
        if not (selection := chosen(group, settings)):
            continue
        if group in COMPARISONS:
            rows += show_comparisons(group, selection, settings)
        else:
            show_limits(group, selection, settings)
    return int(any(row.disagreements or row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
