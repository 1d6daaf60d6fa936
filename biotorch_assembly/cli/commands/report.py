"""Write one self-contained report.html into the folder of a run or a sweep."""

from collections.abc import Sequence

from biotorch_assembly.cli.commands._shared import command_parser, path
from biotorch_assembly.cli.terminal import say_written


def main(arguments: Sequence[str]) -> int:
    parser = command_parser("report", __doc__)
    parser.add_argument("folder", type=path, metavar="DIR", help="the run's or the sweep's folder")
    options = parser.parse_args(arguments)

    from biotorch_assembly.experiments.report.page import write_report

    say_written(*write_report(options.folder))
    return 0
