"""`check OP FILE.py:FUNCTION`: grade an implementation of an op."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from biotorch_assembly.cli.commands._shared import command_parser, path
from biotorch_assembly.cli.terminal import print_table, say

if TYPE_CHECKING:
    from biotorch_assembly.check.evaluation import Function
    from biotorch_assembly.check.report import Verdict


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    # These load torch, which --help has no need of.
    from biotorch_assembly.check import grade
    from biotorch_assembly.check.loading import load_function
    from biotorch_assembly.experiments.folder import new_folder_name

    # The file comes first, since it may register the op.
    function = load_function(options.function)
    report = grade(
        options.op,
        function,
        only=options.only,
        seed=options.seed,
        gradients=options.gradients,
        float64=options.float64,
        out=options.out or new_folder_name(),
        on_verdict=_show,
    )
    say("\n".join(report.conclusion()))
    if options.cost and not report.passed:
        say("Time and memory are measured once every property passes.")
    elif options.cost:
        return _show_costs(options.op, function, options.gradients)
    return int(not report.passed)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "check", "Compare your implementation of an op with ours. Exits 0 only if all passes."
    )
    add = parser.add_argument
    add("op", metavar="OP", help="a name from list, or an op that the file registers")
    add("function", metavar="FILE.py:FUNCTION", help="it has the op's signature; the file is run")
    add("--cost", action="store_true", help="also compare time and memory at published sizes")
    add(
        "--only",
        type=lambda names: names.split(","),
        default=(),
        metavar="A,B",
        help="try only these properties",
    )
    add("--seed", type=int, default=0, help="draw other cases")
    add("--no-gradients", dest="gradients", action="store_false", help="for a forward-only kernel")
    add("--no-float64", dest="float64", action="store_false", help="for a float32-only kernel")
    add("--out", type=path, help="the folder for failing cases; by default a new one in runs/")
    return parser


def _show(verdict: Verdict) -> None:
    say(str(verdict), "red" if verdict.failure else None)


def _show_costs(name: str, function: Function, gradients: bool) -> int:
    import torch

    from biotorch_assembly.check.cost import costs
    from biotorch_assembly.check.evaluation import Fault
    from biotorch_assembly.check.grading import registered
    from biotorch_assembly.check.saved import spelt

    op = registered(name)
    origin = "published sizes" if op.published else "made-up sizes, for want of published ones"
    say(f"\nAt {origin} (float32, cpu, threads={torch.get_num_threads()}, full masks):")
    try:
        rows = [
            [
                " ".join(
                    [*spelt(cost.case.options), *(f"{a}={n}" for a, n in cost.case.sizes.items())]
                ),
                "with backward" if cost.backward else "forward",
                *(f"{seconds * 1e3:.1f}" for seconds in cost.seconds),
                *(f"{peak / 1e6:.1f}" for peak in cost.peak_bytes),
            ]
            for cost in costs(op, function, gradients=gradients)
        ]
    except Fault as fault:
        say(f"FAIL  {fault}\n{fault.traceback}".strip(), "red")
        return 1
    print_table(["case", "pass", "your ms", "our ms", "your MB", "our MB"], rows, numbers=4)
    return 0
