"""Compare two runs or tensor files. Exit code: 0 if the tensors agree, 1 if not, 2 on trouble."""

from collections.abc import Sequence
from pathlib import Path

from biotorch_assembly.cli.commands._shared import (
    add_tolerance,
    command_parser,
    path,
    print_changes,
)
from biotorch_assembly.cli.terminal import print_error, print_table, say
from biotorch_assembly.errors import AssemblyError

SHOWN_DIGEST = 12


def main(arguments: Sequence[str]) -> int:
    parser = command_parser("diff", __doc__)
    for name in "AB":
        parser.add_argument(name, type=path, help="a run's folder or a tensor file")
    add_tolerance(parser)
    options = parser.parse_args(arguments)
    try:
        return _diff([options.A, options.B], options.tolerance)
    except (AssemblyError, OSError) as error:
        print_error(error)
        return 2


def _diff(paths: Sequence[Path], tolerance: float | None) -> int:
    from biotorch_assembly.experiments.compare import (
        changed_config,
        changed_values,
        compare_tensors,
    )
    from biotorch_assembly.experiments.stored import names_run, open_run, open_tensors

    first, second = map(open_tensors, paths)
    if all(map(names_run, paths)):
        a, b = (open_run(each).manifest for each in paths)
        # Under one name, a file may have held other tensors.
        files = ({f: m.digests[f][:SHOWN_DIGEST] for f in a.files if f in b.files} for m in (a, b))
        for title, changes in {
            "config": changed_config(a.config, b.config),
            "SHA-256": changed_values(*files),
            "environment": changed_values(a.environment, b.environment),
        }.items():
            print_changes([title, *map(str, paths)], changes)
    differences = list(compare_tensors(first, second, tolerance, (first.real, second.real)))
    print_table(["tensor", ""], ([each.name, str(each)] for each in differences))
    if unequal := sum(not each.acceptable for each in differences):
        if first.real is None and second.real is None:
            say("Neither side stores masks, so the RMS counts padding too.")
        say(f"{unequal} of {len(differences)} tensors differ.")
        return 1
    identical = all(each.identical for each in differences)
    say("The tensors are identical." if identical else "The tensors agree within the tolerance.")
    return 0
