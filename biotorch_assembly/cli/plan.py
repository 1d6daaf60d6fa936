"""`plan`: show what a run would do, without reading a tensor."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from rich.filesize import decimal

from biotorch_assembly.assembly.config.steps import Config
from biotorch_assembly.assembly.graph.nodes import Node, StepOp
from biotorch_assembly.assembly.plan import Plan, plan_run
from biotorch_assembly.assembly.run.memory import peak_bytes, require_room
from biotorch_assembly.assembly.run.tensors import usable_device
from biotorch_assembly.cli.terminal import print_table, say
from biotorch_assembly.cli.verbs import say_notes
from biotorch_assembly.files.formats import dtype_name


def show_plan(config: Config, _out: Path) -> None:
    plan = plan_run(config)
    peaks = peak_bytes(plan)
    for rounds in _rounds_alike(plan):
        node, op = rounds[0], rounds[0].op
        options = "".join(f" {name}={node.options[name]}" for name in op.options)
        name = f"Step {_path(rounds)} ({op.declaration.name})" if node.path else node.label
        say(f"{name}{options}", style="bold")
        print_table(["", "tensor", "shape", "from or to"], _tensor_rows(rounds, plan))
        parameters = op.parameter_names().values()
        headers = map(plan.parameters.__getitem__, parameters)
        origins = sorted({str(header.file) if header else "random" for header in headers})
        count = sum(math.prod(plan.parameter_shapes[name]) for name in parameters)
        sets = len({each.op.module for each in rounds})
        summary = [f"{len(rounds):,} rounds"] if len(rounds) > 1 else []
        summary.append(f"{sets:,} sets of " if count and sets > 1 else "")
        summary[-1] += f"{count:,} parameters" + (f" from {', '.join(origins)}" if origins else "")
        say(f"{'; '.join(summary)}; {decimal(max(map(peaks.__getitem__, rounds)))} in use\n")
    say_notes(plan.synthetic_inputs, plan.untrained, plan.notes)
    peak = max(peaks.values(), default=0)
    say(f"Outputs: {', '.join(plan.graph.outputs)}")
    say(f"{plan.parameter_count:,} parameters in all")
    say(f"Estimated peak memory: {decimal(peak)} of tensors, in {dtype_name(plan.dtype)}")
    require_room(peak, usable_device(config.settings.device))


def _rounds_alike(plan: Plan) -> list[list[Node[StepOp]]]:
    """The rounds of each step that have the same sizes."""
    groups: dict[Hashable, list[Node[StepOp]]] = defaultdict(list)
    for node in plan.steps:
        sizes = sorted((axis, size.value) for axis, size in plan.shapes.axes(node).known.items())
        groups[node.op.step.key, *sizes].append(node)
    return list(groups.values())


def _path(rounds: Sequence[Node]) -> str:
    """Such as `trunk.{0..47}.transition`."""
    parts = zip(*(node.path.split(".") for node in rounds), strict=True)
    ends = ((min(part, key=_number), max(part, key=_number)) for part in parts)
    return ".".join(first if first == last else f"{{{first}..{last}}}" for first, last in ends)


def _number(part: str) -> int:
    return int(part) if part.isdigit() else 0


def _tensor_rows(rounds: Sequence[Node[StepOp]], plan: Plan) -> Iterator[list[str]]:
    """What the first round reads, and what any round gives."""
    node = rounds[0]
    axes, signature, fields = plan.shapes.axes(node), node.op.signature, node.op.step.fields

    def shape(pattern: str) -> str:
        named = zip(axes.lengths(pattern), axes.terms(pattern) or (), strict=True)
        return f"[{', '.join(str(length or name) for length, name in named)}]"

    for name, spec in signature.held_by("activations").items():
        value = node.inputs[name]
        origin = f" ({value.header.file if value.header else 'random'})"
        is_input = plan.inputs.get(value.name) is value
        yield ["reads", name, shape(spec.axes), value.name + (origin if is_input else "")]
    for name, mask in node.op.masks.items():
        drawn = ", ".join(draw.name for draw in mask.draws if not draw.supplied)
        text = f"{mask.text}, drawn as {drawn}" if drawn else mask.text
        yield [signature.inputs[name].kind, name, shape(signature.inputs[name].axes), text]
    for name, spec in signature.results.items():
        if any(name in each.outputs for each in rounds):
            routes = {"added to": fields.add, "written to": fields.write}
            goes = ", ".join(f"{verb} {to[name]}" for verb, to in routes.items() if name in to)
            yield ["gives", name, shape(spec.axes), goes]
