"""What each command does and shows."""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path

from biotorch_assembly.assembly.config.json_schema import json_schema
from biotorch_assembly.assembly.config.registry import all_ops
from biotorch_assembly.assembly.config.sources import SOURCES
from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.cli.progress import progress_bar
from biotorch_assembly.cli.terminal import print_table, say
from biotorch_assembly.experiments.definition import experiment_configs
from biotorch_assembly.experiments.manifest import STATISTICS
from biotorch_assembly.experiments.run import run
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.shipped import pipeline_configs


def run_job(command: Sequence[str], config: Config, out: Path) -> None:
    with progress_bar("steps") as progress:
        manifest = run(config, out, command, progress=progress)
    say_notes(manifest["synthetic_inputs"], manifest["untrained_parameters"], manifest["notes"])
    rows = (
        [name, str(summary["shape"]), *(f"{summary[key]:.4g}" for key in STATISTICS)]
        for name, summary in manifest["outputs"].items()
    )
    print_table(["output", "shape", *STATISTICS], rows, numbers=len(STATISTICS))
    milliseconds = 1000 * sum(step["seconds"] for step in manifest["steps"])
    used = manifest["config"]
    say(f"{milliseconds:.1f} ms ({used['dtype']}, {used['device']}, threads={used['threads']})")
    say(f"Written to {out}")


def show_config(config: Config, _out: Path) -> None:
    print(json.dumps(config.document(), indent=2))


def show_list() -> None:
    print_table(["op=", ""], ([name, op.summary] for name, op in all_ops().items()))
    for key, files in (("pipeline=", pipeline_configs()), ("experiment=", experiment_configs())):
        say("")
        rows = ([name, read_document(f)[0].get("description", "")] for name, f in files.items())
        print_table([key, ""], rows)
    say("")
    sources = ([name, inspect.getdoc(source) or ""] for name, source in SOURCES.items())
    print_table(["masks.NAME.source=", ""], sources)


def show_schema() -> None:
    print(json.dumps(json_schema(), indent=1))


def say_notes(synthetic_inputs: bool, untrained: bool, notes: Sequence[str]) -> None:
    applies = {"synthetic inputs": synthetic_inputs, "untrained parameters": untrained}
    if labels := [label for label in applies if applies[label]]:
        say(f"Note: {' and '.join(labels)}, so the numbers mean nothing in biology.", "yellow")
    for note in notes:
        say(f"Note: {note}", "yellow")
