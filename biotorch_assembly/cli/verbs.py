"""What each command does and shows."""

import inspect
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.filesize import decimal

from biotorch_assembly.assembly.config.json_schema import json_schema
from biotorch_assembly.assembly.config.registry import all_ops
from biotorch_assembly.assembly.config.sources import SOURCES
from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.plan import plan_run
from biotorch_assembly.assembly.run.memory import peak_bytes, require_room
from biotorch_assembly.assembly.run.program import Call, Value
from biotorch_assembly.assembly.run.tensors import usable_device
from biotorch_assembly.cli.progress import progress_bar
from biotorch_assembly.cli.terminal import print_table, say
from biotorch_assembly.experiments.definition import experiment_configs
from biotorch_assembly.experiments.manifest import STATISTICS
from biotorch_assembly.experiments.run import run
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.formats import dtype_name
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


def show_plan(config: Config, _out: Path) -> None:
    plan = plan_run(config)
    peaks = peak_bytes(plan)
    for call in plan.program.calls:
        options = "".join(f" {name}={value}" for name, value in call.options.items())
        parameters = [call.floats[name] for name in call.signature.held_by("parameters")]
        origins = {_origin(value) for value in parameters}
        say(f"{call.label}{options}", style="bold")
        print_table(["", "tensor", "shape", "from or to"], _tensor_rows(call))
        source = f" from {', '.join(sorted(origins))}" if origins else ""
        count = sum(value.elements for value in parameters)
        say(f"{count:,} parameters{source}; {decimal(peaks[call])} in use\n")
    say_notes(plan.synthetic_inputs, plan.untrained, plan.notes)
    peak = max(peaks.values(), default=0)
    say(f"Outputs: {', '.join(plan.program.outputs)}")
    say(f"{plan.parameter_count:,} parameters in all")
    say(f"Estimated peak memory: {decimal(peak)} of tensors, in {dtype_name(plan.dtype)}")
    require_room(peak, usable_device(config.settings.device))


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
    labels = ["synthetic inputs"] * synthetic_inputs + ["untrained parameters"] * untrained
    if labels:
        say(f"Note: {' and '.join(labels)}, so the numbers mean nothing in biology.", "yellow")
    for note in notes:
        say(f"Note: {note}", "yellow")


def _origin(value: Value) -> str:
    if value.made_at >= 0:
        return value.name
    return str(value.header.file) if value.header else "random"


def _tensor_rows(call: Call) -> Iterator[list[str]]:
    def shape(pattern: str) -> str:
        axes = zip(call.axes.lengths(pattern), call.axes.terms(pattern) or (), strict=True)
        return f"[{', '.join(str(length or name) for length, name in axes)}]"

    for name, spec in call.signature.held_by("activations").items():
        value = call.floats[name]
        origin = value.name if value.made_at >= 0 else f"{value.name} ({_origin(value)})"
        yield ["reads", name, shape(spec.axes), origin]
    for name, source in call.masks.items():
        spec = call.signature.inputs[name]
        yield [spec.kind, name, shape(spec.axes), str(source)]
    for name, spec in call.signature.results.items():
        if name in call.wanted:
            routes = {"added to": call.step.fields.add, "written to": call.step.fields.write}
            goes = ", ".join(f"{verb} {to[name]}" for verb, to in routes.items() if name in to)
            yield ["gives", name, shape(spec.axes), goes]
