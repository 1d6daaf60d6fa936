"""`featurize`: from a sequence and template structures to a file of inputs."""

import argparse
import json
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from biotorch_assembly.cli.commands._shared import command_parser, path
from biotorch_assembly.cli.terminal import print_table, say
from biotorch_assembly.errors import AssemblyError

if TYPE_CHECKING:
    from biotorch_assembly.files.structures.target import Target


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    if missing := [name for name in ("biotite", "gemmi") if not find_spec(name)]:
        raise AssemblyError(
            f"featurize needs {' and '.join(missing)}. In the checkout, run "
            f"pip install '.[structure]'; elsewhere, pip install {' '.join(missing)}."
        )
    # These load torch, biotite and gemmi, which --help has no need of.
    from biotorch_assembly.experiments.names import NAMES_KEY
    from biotorch_assembly.files.structures.target import read_target
    from biotorch_assembly.files.tensors import new_file, write_tensors

    target = read_target(options.query, options.template)
    with new_file(options.out) as staged:
        write_tensors(target.tensors(), staged, metadata={NAMES_KEY: json.dumps(target.names())})
    _report(target)
    say(f"Written to {options.out}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "featurize", "Align template structures to a sequence and save them as a run's inputs."
    )
    parser.epilog = "example: %(prog)s query.fasta --template 3u8v.cif:A --out target.safetensors"
    parser.add_argument("query", type=path, help="a FASTA file with one protein sequence")
    parser.add_argument(
        "--template",
        type=_file_and_chain,
        action="append",
        required=True,
        metavar="FILE[:CHAIN]",
        help="an mmCIF or PDB file, gzipped or not, and a chain or segment id; once per template",
    )
    parser.add_argument("--out", type=path, required=True, help="a new safetensors file")
    return parser


def _file_and_chain(text: str) -> tuple[Path, str | None]:
    """A path that exists as typed names no chain, whatever colons it holds."""
    file, colon, chain = text.rpartition(":")
    if not colon or os.path.lexists(path(text)) or {"/", "\\"} & set(chain):
        return path(text), None
    return path(file), chain


def _report(target: Target) -> None:
    say(f"Query: {len(target.letters)} residues")
    rows = [
        (t.name, str(len(t.alignment.partners)), f"{t.identity:.1%}", f"{t.coverage:.1%}")
        for t in target.templates
    ]
    print_table(("template", "aligned", "identity", "coverage"), rows, numbers=3)
    notes = [*target.notes(), *(f"{t.name}: {n}" for t in target.templates for n in t.notes())]
    for note in notes:
        say(note, "yellow" if "Warning: " in note else None)
