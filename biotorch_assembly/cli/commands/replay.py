"""Repeat a run from its folder. The exit code is 0 only if the outputs are identical."""

from collections.abc import Sequence

from biotorch_assembly.cli.commands._shared import (
    add_tolerance,
    command_parser,
    path,
    print_changes,
)
from biotorch_assembly.cli.terminal import print_table, say
from biotorch_assembly.errors import AssemblyError


def main(arguments: Sequence[str]) -> int:
    parser = command_parser("replay", __doc__)
    parser.add_argument("folder", type=path, metavar="DIR", help="the run's folder")
    add_tolerance(parser)
    parser.add_argument("--device", help="in place of the recorded device")
    parser.add_argument("--threads", type=int, help="in place of the recorded thread count")
    options = parser.parse_args(arguments)

    from biotorch_assembly.cli.progress import progress_bar
    from biotorch_assembly.experiments.replay import replay
    from biotorch_assembly.experiments.stored import open_run

    run = open_run(options.folder)
    overrides = {k: v for k in ("device", "threads") if (v := getattr(options, k)) is not None}
    with progress_bar("steps") as progress:
        result = replay(run, options.tolerance, overrides, progress)
    for file in result.files:
        if str(file) not in run.manifest.files:
            say(f"Read {file}")
    print_changes(["environment", "then", "now"], result.environment)
    print_table(["output", ""], ([each.name, str(each)] for each in result.differences))
    for each in result.differences:
        if not each.acceptable:
            changed = ", ".join(key for key, *_ in result.environment)
            cause = (
                f"The environment differs in {changed}."
                if changed
                else "The environment is as recorded."
            )
            advice = ""
            if options.tolerance is None:
                advice = " On other hardware, try --tolerance 1e-4."
            raise AssemblyError(f"{each.name} is the first to differ: {each}.\n{cause}{advice}")
    identical = all(each.identical for each in result.differences)
    say("The outputs are identical." if identical else "The outputs agree within the tolerance.")
    return 0
