"""Arguments and tables that several commands share."""

import argparse
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from biotorch_assembly.cli.terminal import print_table, say


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.prog += f" {name}"
    return parser


def path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for ~backup)


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    def tolerance(text: str) -> float:
        if not 0 <= float(text) < math.inf:
            raise ValueError(text)
        return float(text)

    parser.add_argument(
        "--tolerance",
        type=tolerance,
        metavar="T",
        help="accept |a - b| <= T * (1 + |a|) in place of equal bits, as for other hardware",
    )


def print_changes(header: Sequence[str], changes: Iterable[tuple[str, Any, Any]]) -> None:
    if rows := [list(map(str, row)) for row in changes]:
        print_table(header, rows)
        say("")
