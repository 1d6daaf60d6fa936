"""`convert`: write a block of a checkpoint as our own safetensors."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.plan import size
from biotorch_assembly.assembly.run.tensors import load_parameters
from biotorch_assembly.assembly.weights.binding import bind_weights
from biotorch_assembly.assembly.weights.saved_options import options_metadata
from biotorch_assembly.cli import jobs
from biotorch_assembly.cli.terminal import say
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.tensors import new_file, write_tensors


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        usage="%(prog)s convert op=NAME|pipeline=NAME weights=FILE [prefix=BLOCK] out=FILE",
        description="Write the parameters that a run would take, with their options, as one "
        "safetensors file under this tool's names. It takes a run's keys.",
    )
    parser.add_argument("words", nargs="+", metavar="key=value", help=argparse.SUPPRESS)
    jobs.launch(_convert, parser.parse_args(arguments).words, sweep=False)
    return 0


def _convert(config: Config, out: Path) -> None:
    if not config.settings.out or not any(step.fields.weights for step in config.root.walk()):
        raise AssemblyError("convert needs weights=CHECKPOINT and out=FILE.safetensors.")
    bound = bind_weights(config)
    plan = size(bound, None)
    with new_file(out) as staged:
        parameters = load_parameters(plan, torch.device("cpu"))
        metadata = options_metadata(plan.config.root)
        write_tensors(parameters, staged, synthetic=plan.untrained, metadata=metadata)
    for note in bound.notes:
        say(f"Note: {note}", "yellow")
    say(f"{len(parameters)} tensors, {plan.parameter_count:,} parameters. Written to {out}")
