"""What passes from one round of a repeat to the next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.assembly.graph import ops
from biotorch_assembly.assembly.graph.builder import Builder, Place
from biotorch_assembly.assembly.graph.nodes import RESULT, Node, Value
from biotorch_assembly.assembly.graph.scopes import Scope
from biotorch_assembly.errors import AssemblyError, prefixed, suggest
from biotorch_assembly.ops.declare.signature import Kind

ZEROS = "zeros"
FLAG = "the flag"


class Repeat:
    """`carried` is the scope around all rounds. It holds what the rounds so far have written."""

    def __init__(
        self, builder: Builder, step: Step, place: Place, carried: Scope, count: int
    ) -> None:
        self.builder, self.step, self.carried = builder, step, carried
        self.done: Value | None = None
        self.zeros: dict[str, Value] = {}
        # Taken before the first round, so that any step can know the padding of all rounds.
        self.entries = {
            name: self._entries(name, source, place, count)
            for name, source in (step.fields.per_round or {}).items()
        }
        first = {}
        for name, source in (step.fields.initial or {}).items():
            kind = self._kind_of(name)
            if source != ZEROS:
                with prefixed(f"{step.key}initial.{name}"):
                    first[name] = carried.activation(source, f"a first value of {name}", kind=kind)
            elif (supplied := carried.inputs.values.get(carried.input_name(name))) is not None:
                first[name] = supplied
            else:
                zeros = builder.add(ops.ZEROS, place, f"first {name}", {}, kind)
                first[name] = self.zeros[name] = zeros
        carried.written |= first

    @contextmanager
    def round(self, number: int, place: Place) -> Iterator[Scope]:
        """The scope around one round: that of `per_round`, and of gradients that are stopped."""
        builder, fields, own = self.builder, self.step.fields, {}
        if self.done:
            builder.begin(ops.SKIP_IF, done=self.done)
        if fields.stop_gradient and number:
            own = {
                name: builder.add(ops.STOP_GRADIENT, place, f"{name} before", {"tensor": value})
                for name, value in self.carried.written.items()
                if value.kind == "float"
            }
        own |= {name: entries[number] for name, entries in self.entries.items()}
        builder.masks_made += len(self.entries)  # Any of them may serve as a mask.
        if fields.checkpoint:
            builder.begin(ops.CHECKPOINT)
        yield Scope(self.carried, written=own)
        for _ in filter(None, [fields.checkpoint, self.done]):
            builder.end()

    def latest(
        self, old: Mapping[str, Value], new: Mapping[str, Value], place: Place
    ) -> dict[str, Value]:
        """A round's results, or those from before it if the repeat had ended."""
        if not (done := self.done):
            return dict(new)
        choices = {name: {"done": done, "old": old[name], "new": new[name]} for name in new}
        return {
            name: self.builder.add(ops.LATEST, place, f"{name} as of", inputs, new[name].kind)
            for name, inputs in choices.items()
        }

    def carry(self, written: Mapping[str, Value], place: Place) -> None:
        """Hand what a round has written to the next."""
        key, fields = self.step.key, self.step.fields
        named = {name: value for name, value in written.items() if "." not in name}
        for name in (fields.initial or {}).keys() - named.keys():
            raise AssemblyError(f"{key}initial: No round writes {name}. {suggest(name, named)}")
        while self.zeros:
            name, zeros = self.zeros.popitem()
            self.builder.alike.append((zeros, named[name]))
        self.carried.written |= self.latest(self.carried.written, named, place)
        if fields.until:
            flags = {name: value for name, value in written.items() if value.kind == "mask"}
            if fields.until not in flags:
                advice = suggest(fields.until, flags)
                raise AssemblyError(f"{key}until: No round makes a bool {fields.until}. {advice}")
            flag = flags[fields.until]
            self.builder.may_go_unused.append(flag)
            self.done = self.latest({FLAG: self.done or flag}, {FLAG: flag}, place)[FLAG]

    def _entries(self, name: str, source: str, place: Place, count: int) -> list[Value]:
        key, entries = f"{self.step.key}per_round.{name}", []
        with prefixed(key):
            stack = self.carried.activation(source, "an entry per round", kind=self._kind_of(name))
        header = stack.header and stack.header._replace(shape=stack.header.shape[1:])
        for number in range(count):
            here, options = place.round(number, count), {"number": number, "rounds": count}
            entry = Value(f"{name} of round {here.path}", stack.kind, f"{key} {here.role}", header)
            self.builder.nodes.append(
                Node(key, ops.ENTRY, options, {"stack": stack}, {RESULT: entry})
            )
            entries.append(entry)
        return entries

    def _kind_of(self, name: str) -> Kind:
        """What the steps within take a tensor of this name for."""
        for step in self.step.walk():
            known_as = step.fields.read | step.fields.write
            specs = step.op.any_mode.inputs | step.op.any_mode.results if step.op else {}
            for key in (key for key in specs if known_as.get(key, key) == name):
                return specs[key].kind
            for source in (part for each in step.fields.masks.values() for part in each.parts()):
                if source.tensor_name == name:
                    return source.of_kind or "mask"
        return "float"
