"""Connect the rounds of a bound config by the names of their tensors."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.assembly.graph.builder import Builder, Place
from biotorch_assembly.assembly.graph.nodes import RESULT, Graph, Mask, Node, StepOp, Value, join
from biotorch_assembly.assembly.graph.ops import ADD, ENTRY
from biotorch_assembly.assembly.graph.repeats import Repeat
from biotorch_assembly.assembly.graph.scopes import Inputs, Scope
from biotorch_assembly.assembly.masks.choices import choose_masks
from biotorch_assembly.assembly.weights.binding import BoundConfig, Unrolled
from biotorch_assembly.errors import AssemblyError, listing, prefixed, suggest


class Wired(NamedTuple):
    graph: Graph
    """Its steps know the sources of their masks, which are no nodes yet."""
    alike: list[tuple[Value, Value]]
    read: set[Value]
    may_go_unused: list[Value]
    notes: list[str]


def wire(bound: BoundConfig, inputs: Inputs, observed: Collection[str] = ()) -> Wired:
    """`observed` are the paths of the modules whose hooks must see their tensors."""
    config, wiring, table = bound.config, _Wiring(observed), Scope(inputs)
    wiring.step(bound.root, "", "", Place(), table)

    def found(names: Iterable[str]) -> dict[str, Value]:
        return {name: value for name in names if (value := table.find(name))}

    asked = config.settings.outputs or []
    for name in asked:
        if not table.find(name) and not config.outputs_may_be_gone:
            advice = suggest(name, table.visible())
            raise AssemblyError(f"outputs: Nothing is named {name}. {advice}")
    outputs = found(asked) or found([*table.kept, *wiring.last_results])
    read = wiring.read.union(*(node.inputs.values() for node in wiring.nodes), outputs.values())
    for node in wiring.nodes if not inputs.unknown else ():
        if node.op is ENTRY and not node.options["number"] and node.outputs[RESULT] not in read:
            raise AssemblyError(f"{node.path}: No step reads a tensor of that name.")
    for name, value in inputs.values.items():
        # Such an input looks like a patch, and would be ignored.
        if "." in name and name in table.written and value not in read:
            raise AssemblyError(
                f"The input {name} has the name of a step's result, but an input replaces only a "
                "random draw. Leave it out, or give it a name without dots and `read` it in the "
                "step that should use it."
            )
    return Wired(
        Graph(wiring.nodes, outputs), wiring.alike, read, wiring.may_go_unused, wiring.notes
    )


class _Wiring(Builder):
    def __init__(self, observed: Collection[str]) -> None:
        super().__init__(observed)
        self.notes: list[str] = []
        self.read: set[Value] = set()
        self.masks: dict[tuple[str, int], dict[str, Mask]] = {}

    def step(self, unrolled: Unrolled, name: str, module: str, place: Place, table: Scope) -> None:
        """Wire the step `name`, and publish its results in `table`."""
        step, count = unrolled.step, len(unrolled.rounds)
        if step.fields.unless_supplied and self._is_supplied(step, table):
            return None
        carried = Scope(table, {} if step.op else step.fields.read)
        results = {} if step.op else carried.written
        is_numbered = unrolled.rounds[0].parameter_prefix[:-1] != module
        with self.module(module if is_numbered or not step.op else "", carried):
            repeat = Repeat(self, step, place, carried, count)
            for each in unrolled.rounds:
                here, own = place.round(each.number, count), each.parameter_prefix[:-1]
                with repeat.round(each.number or 0, here) as around:
                    scope = Scope(around, masks={} if step.op else step.fields.masks, key=step.key)
                    if step.op:
                        named = self._op(step, own, here, scope)
                    else:
                        with self.module(own if is_numbered else "", scope):
                            for key, inner in each.steps.items():
                                self.step(inner, key, join(own, key), here.step(key), scope)
                        named = scope.written
                if prefix := join(name, each.number):
                    table.written |= {f"{prefix}.{key}": value for key, value in named.items()}
                else:
                    table.written |= {key: value for key, value in named.items() if "." in key}
                if step.op:
                    results = repeat.latest(results, named, here.step("op"))
                repeat.carry(scope.written, here)
                carried.kept |= scope.kept
                if name:
                    table.written |= {f"{name}.{key}": value for key, value in results.items()}
        if not step.op:
            return self._leave_pipeline(step, place, carried, table)
        table.written |= carried.written
        table.kept |= carried.kept
        if count > 1:
            self._require_feedback(step, name)
        return None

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
            how = "supplied" if table.inputs.values.get(table.input_name(there[0])) else "there"
            self.notes.append(f"{listing(names)} are {how}, so {step.key[:-1]} is skipped.")
        # Inputs that are not known yet may hold them, and then nothing of this step should bind.
        return bool(there) or table.inputs.unknown

    def _op(self, step: Step, module: str, place: Place, table: Scope) -> dict[str, Value]:
        """Wire one round of an op, and return its results."""
        assert step.op
        options = step.options
        signature, path = step.op.signature(options), place.path
        scope = Scope(table, step.fields.read, step.fields.masks, step.key)
        with prefixed(f"Step {path} ({step.op.name})" if path else step.op.name):
            inputs = {
                key: scope.activation(
                    key,
                    f"{key} [{spec.axes}]",
                    f"To read another tensor, say {step.key}read.{key}=NAME.",
                )
                for key, spec in signature.held_by("activations").items()
            }
            # A step's masks are those of its last round, unless they are drawn or made anew.
            masks = self.masks.get((step.key, self.masks_made))
            if masks is None or any(d.anew for m in masks.values() for d in m.draws):
                masks = choose_masks(signature, options, scope, place)
                self.masks[step.key, self.masks_made] = masks
                self.read.update(value for mask in masks.values() for value in mask.needs)
            results = {
                key: self.value(join(path, key), spec.kind, join(place.role, key))
                for key, spec in signature.results.items()
            }
            taken = {
                "round": int(place.rounds.rpartition(".")[2] or 0),
                "generator": f"steps/{path}",
            }
            op = StepOp(step.op, step, signature, module, place.role, masks, options)
            options = {**options, **{name: taken[name] for name in step.op.takes}}
            self.nodes.append(Node(path, op, options, inputs, results))
            if "generator" in step.op.takes:
                results = {key: self._draw(x, inputs, table.inputs) for key, x in results.items()}
            self._route(step, results, {}, place, table)
        routed = {*step.fields.write, *step.fields.add}
        self.last_results = [key for key in signature.outputs if key not in routed]
        return results

    def _draw(self, result: Value, read: Mapping[str, Value], inputs: Inputs) -> Value:
        """The result of an op that draws, or the input of its name."""
        if not (supplied := inputs.values.get(result.name)) or supplied in read.values():
            return result
        self.alike.append((result, supplied))
        self.may_go_unused.append(result)
        self.notes.append(f"{result.name} is supplied, and replaces that draw.")
        return supplied

    def _leave_pipeline(self, step: Step, place: Place, inner: Scope, table: Scope) -> None:
        with prefixed(f"Step {place.path}" if place.path else "The pipeline"):
            for key in {*step.fields.write, *step.fields.add} - inner.written.keys():
                raise AssemblyError(f"No step in it makes {key}. {suggest(key, inner.written)}")
            self._route(step, inner.written, step.fields.read, place, table)
        for key in inner.kept:
            if key not in step.fields.write and key not in step.fields.add:
                table.kept[step.fields.read.get(key, key)] = None

    def _route(
        self,
        step: Step,
        results: Mapping[str, Value],
        homes: Mapping[str, str],
        place: Place,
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
                old = routed.get(target) or table.activation(target, f"a tensor to add {key} to")
                name = f"{target} after" if place.path else f"{target} after {key}"
                routed[target] = self.add(ADD, place, name, {"update": results[key], "target": old})
        for key, value in results.items():
            if key not in write and key not in add:
                table.written[homes.get(key, key)] = value
        table.written |= routed
        table.kept |= dict.fromkeys(routed)

    def _require_feedback(self, step: Step, path: str) -> None:
        fields = step.fields
        assert step.op
        if fields.add or fields.per_round or step.op.takes:
            return
        signature = step.op.signature(step.options)
        read = signature.held_by("activations", "masks", "structure")
        needed = {fields.read.get(name, name).removeprefix(f"{path}.") for name in read}
        needed.update(part.tensor_name or "" for s in fields.masks.values() for part in s.parts())
        if needed.isdisjoint(fields.write.get(name, name) for name in signature.results):
            result, made = next(iter(signature.outputs.items()))
            tensor = next((name for name, spec in read.items() if spec.axes == made.axes), "TENSOR")
            route = f"{'add' if result == 'update' else 'write'}.{result}"
            raise AssemblyError(
                f"{step.op.name} repeats, but no round reads what the one before it made. Feed a "
                f"result back, as in {step.key}{route}={fields.read.get(tensor, tensor)}."
            )
