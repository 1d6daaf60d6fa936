"""Connect the rounds of a layout into instructions."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.assembly.graph.scopes import Inputs, Scope
from biotorch_assembly.assembly.masks.choices import bind_masks
from biotorch_assembly.assembly.run.program import Add, Call, Instruction, Value
from biotorch_assembly.assembly.weights.binding import BoundConfig, Round, Unrolled
from biotorch_assembly.errors import AssemblyError, listing, prefixed, suggest
from biotorch_assembly.ops.declare.axes import Axes


def wire(
    layout: BoundConfig, inputs: Inputs, parameters: Mapping[str, Value]
) -> tuple[list[Instruction], dict[str, Value], list[str]]:
    """The instructions in running order, the outputs by name, and notes."""
    config, wiring, table = layout.config, _Wiring(layout, parameters), Scope(inputs)
    wiring.step(layout.root, "", "", table)

    def found(names: Iterable[str]) -> dict[str, Value]:
        return {name: value for name in names if (value := table.find(name))}

    asked = config.settings.outputs or []
    for name in asked:
        if not table.find(name) and not config.outputs_may_be_gone:
            advice = suggest(name, table.visible())
            raise AssemblyError(f"outputs: Nothing is named {name}. {advice}")
    outputs = found(asked) or found([*table.kept, *wiring.last_results])
    _refuse_inputs_named_like_results(table, wiring.instructions)
    return wiring.instructions, outputs, wiring.notes


def _refuse_inputs_named_like_results(table: Scope, instructions: list[Instruction]) -> None:
    """Such an input looks like a patch, and would be ignored."""
    inputs = table.inputs.values
    for name in (name for name in inputs if "." in name and name in table.written):
        if not any(inputs[name] in instruction.needs() for instruction in instructions):
            raise AssemblyError(
                f"The input {name} has the name of a step's result, but an input does not replace "
                "a result. Leave it out, or give it a name without dots and `read` it in the step "
                "that should use it."
            )


class _Wiring:
    def __init__(self, layout: BoundConfig, parameters: Mapping[str, Value]) -> None:
        self.must_keep_all = layout.must_keep_all
        self.notes: list[str] = []
        self.parameters = parameters
        self.instructions: list[Instruction] = []
        self.last_results: dict[str, None] = {}

    def step(self, unrolled: Unrolled, name: str, path: str, table: Scope) -> None:
        """Wire the step `name`, whose full name is `path`, and publish its results in `table`."""
        if unrolled.step.fields.unless_supplied and self._is_supplied(unrolled.step, table):
            return
        if unrolled.step.op:
            for each in unrolled.rounds:
                self._op_round(unrolled.step, each, name, _join(path, each.number), table)
            if len(unrolled.rounds) > 1:
                self._require_feedback(unrolled.step)
        else:
            self._pipeline(unrolled, name, path, table)

    def _is_supplied(self, step: Step, table: Scope) -> bool:
        if not step.op or step.fields.add:
            raise AssemblyError(f"{step.key}unless_supplied is for an op without `add`.")
        names = [step.fields.write.get(key, key) for key in step.op.signature(step.options).outputs]
        there = [name for name in names if table.find(name)]
        if there and there != names:
            raise AssemblyError(
                f"The inputs have {listing(there)} but not all of {listing(names)}. Supply all, or "
                f"none for {step.key[:-1]} to make them."
            )
        if there:
            self.notes.append(f"{listing(names)} are supplied, so {step.key[:-1]} is skipped.")
        # Inputs that are not known yet may hold them, and then nothing of this step should bind.
        return bool(there) or table.inputs.unknown

    def _op_round(self, step: Step, each: Round, name: str, path: str, table: Scope) -> None:
        assert step.op
        signature = step.op.signature(step.options)
        scope = Scope(table, step.fields.read, step.fields.masks, step.key)
        results = {
            key: Value(_join(path, key), spec.kind, made_at=len(self.instructions))
            for key, spec in signature.results.items()
        }
        axes = Axes(step.op.even)
        call = Call(path, step, step.op, signature, axes, dict(step.options), {}, {}, results)
        with prefixed(call.label):
            for key, spec in signature.held_by("activations").items():
                advice = f"To read another tensor, say {step.key}read.{key}=NAME."
                call.floats[key] = scope.require(key, "float", f"{key} [{spec.axes}]", advice)
            for key in signature.held_by("parameters"):
                call.floats[key] = self.parameters[each.parameter_prefix + key]
            refusals = self.must_keep_all.get(step.key, {})
            for key, binding in bind_masks(signature, step.options, scope, path).items():
                call.masks[key] = replace(binding, if_it_excludes=refusals.get(key, ""))
            self.instructions.append(call)
            self._route(step, results, {}, path, table)
        for prefix in filter(None, [name, _join(name, each.number)]):
            table.written |= {f"{prefix}.{key}": value for key, value in results.items()}
        routed = {*step.fields.write, *step.fields.add}
        self.last_results = dict.fromkeys(key for key in signature.outputs if key not in routed)

    def _pipeline(self, unrolled: Unrolled, name: str, path: str, table: Scope) -> None:
        step = unrolled.step
        across_rounds = Scope(table, step.fields.read)
        for each in unrolled.rounds:
            scope = Scope(across_rounds, masks=step.fields.masks, key=step.key)
            for inner_name, inner in each.steps.items():
                self.step(inner, inner_name, _join(path, each.number, inner_name), scope)
            for key, value in scope.written.items():
                if name or each.number is not None or "." in key:
                    table.written[_join(name, each.number, key)] = value
                if "." not in key:
                    across_rounds.written[key] = value
            across_rounds.kept |= scope.kept
        results = across_rounds.written
        with prefixed(f"Step {path}" if path else "The pipeline"):
            for key in {*step.fields.write, *step.fields.add} - results.keys():
                raise AssemblyError(f"No step in it makes {key}. {suggest(key, results)}")
            self._route(step, results, step.fields.read, path, table)
        table.written |= {_join(name, key): value for key, value in results.items() if name}
        for key in across_rounds.kept:
            if key not in step.fields.write and key not in step.fields.add:
                table.kept[step.fields.read.get(key, key)] = None

    def _route(
        self,
        step: Step,
        results: Mapping[str, Value],
        homes: Mapping[str, str],
        path: str,
        table: Scope,
    ) -> None:
        """Put each result where `write` and `add` say, and otherwise under its name in `homes`."""
        write, add = step.fields.write, step.fields.add
        routed: dict[str, Value] = {}
        for key, target in write.items():
            if key in results:
                if target in routed:
                    raise AssemblyError(f"Two results are written to {target}. Rename one.")
                routed[target] = results[key]
        for key, target in add.items():
            if key in results:
                old = routed.get(target) or table.require(
                    target, "float", f"a tensor to add {key} to"
                )
                new = Value(
                    f"{target} after {path or key}", "float", made_at=len(self.instructions)
                )
                self.instructions.append(Add(path, old, results[key], new))
                routed[target] = new
        for key, value in results.items():
            if key not in write and key not in add:
                table.written[homes.get(key, key)] = value
        table.written |= routed
        table.kept |= dict.fromkeys(routed)

    def _require_feedback(self, step: Step) -> None:
        *_, before, last = (i for i in self.instructions if isinstance(i, Call) and i.step is step)
        if not step.fields.add and not set(before.results.values()) & set(last.needs()):
            result, made = next(iter(last.signature.outputs.items()))
            read = last.signature.held_by("activations").items()
            tensor = next((name for name, spec in read if spec.axes == made.axes), "TENSOR")
            route = f"{'add' if result == 'update' else 'write'}.{result}"
            raise AssemblyError(
                f"{last.op.name} repeats, but no round reads what the one before it made. Feed a "
                f"result back, as in {step.key}{route}={step.fields.read.get(tensor, tensor)}."
            )


def _join(*parts: str | int | None) -> str:
    return ".".join(str(part) for part in parts if part not in ("", None))
