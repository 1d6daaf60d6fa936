"""`inspect`: the blocks of a checkpoint, their sizes and the command that runs each."""

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence

from biotorch_assembly.cli.commands._shared import command_parser, path
from biotorch_assembly.cli.terminal import print_table, say
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.checkpoints.blocks import Block
from biotorch_assembly.files.checkpoints.checkpoint import Checkpoint, open_checkpoint
from biotorch_assembly.files.checkpoints.families import families, family_name
from biotorch_assembly.files.checkpoints.names import without_rounds
from biotorch_assembly.files.checkpoints.parameters import ModelConfig, OpParameters, model_config
from biotorch_assembly.files.formats import dtype_name
from biotorch_assembly.files.tensors import Header

MOST_TENSORS = 60


def main(arguments: Sequence[str]) -> int:
    parser = command_parser(
        "inspect", "List the published blocks in a checkpoint, or else its tensors."
    )
    parser.add_argument("file", metavar="FILE", help="a tensor file or a model folder")
    typed = parser.parse_args(arguments).file
    checkpoint = open_checkpoint([path(typed)])
    headers = checkpoint.headers
    if sets := checkpoint.weight_sets:
        say(f"{typed} holds several sets of weights: {', '.join(sets)}. Start prefix= with one.")
    blocks = checkpoint.blocks.find()
    if not blocks:
        _show_tensors(typed, headers)
        return 0
    say(f"{typed}: {len(headers):,} tensors. Replace inputs=random with a file of yours.")
    for family in sorted(families(blocks), key=lambda group: (not group[0].steps, group[0].name)):
        _show_family(typed, checkpoint, family)
    return 0


def _show_tensors(typed: str, headers: Mapping[str, Header]) -> None:
    say(f"{typed}: {len(headers):,} tensors, and no block under a published model's names.")
    rows = [
        [name, dtype_name(header.dtype) if header.dtype else "unsupported", str(list(header.shape))]
        for name, header in headers.items()
    ]
    print_table(["tensor", "dtype", "shape"], rows[:MOST_TENSORS])
    if len(rows) > MOST_TENSORS:
        say(f"and {len(rows) - MOST_TENSORS:,} more")


def _show_family(typed: str, checkpoint: Checkpoint, family: list[Block]) -> None:
    say(f"\n{family[0].names.table.model}: {family_name(family) or 'the whole file'}", "bold")
    for damaged in (block for block in family if block.problem):
        say(f"  {damaged.name} cannot run: {damaged.problem}.", "yellow")
    if block := next((block for block in family if not block.problem), None):
        try:
            _show_block(typed, block, model_config(block, checkpoint.metadata))
        except AssemblyError as error:
            say(f"  It cannot run: {error}", "yellow")


def _show_block(typed: str, block: Block, config: ModelConfig) -> None:
    # Rounds have equal sizes, so one stands for all.
    distinct = {without_rounds(start): part for start, part in block.parts.items()}
    sizes: dict[str, list[str]] = {}
    to_fill_in: dict[str, str] = {}
    for start, inner in distinct.items():
        part = OpParameters(inner, config)
        heads = part.heads({})
        axes = part.axes(heads)
        known = {name: size.value for name, a in part.op.sizes.items() if (size := axes.size(a))}
        sizes.setdefault(_pairs(known.items()), []).append(start[:-1].rpartition(".")[2])
        to_fill_in |= {"heads": "N"} if part.fuses_heads and not heads else {}
        to_fill_in |= {name: "|".join(values) for name, values in part.undecided.items()}
    if rounds := [
        int(word) for start in block.parts for word in start.split(".") if word.isdigit()
    ]:
        say(f"  depth={max(rounds) + 1}")
    for text, steps in sizes.items():
        if text:
            say(f"  {', '.join(steps)}: {text}" if block.steps else f"  {text}")
    if block.lacks_msa_track:
        say(f"  {block.omission}")
    choice, *prefix = block.arguments
    words = [choice, f"weights={typed}", *prefix, "inputs=random"]
    program = "biotorch-assembly" if sys.argv[0].endswith("biotorch-assembly") else "python run.py"
    say(f"  {program} {shlex.join(words)} {_pairs(to_fill_in.items())}".rstrip())


def _pairs(items: Iterable[tuple[str, object]]) -> str:
    return " ".join(f"{name}={value}" for name, value in items)
