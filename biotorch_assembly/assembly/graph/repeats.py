"""What passes from one round of a repeat to the next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.assembly.graph import ops
from biotorch_assembly.assembly.graph.builder import Builder, Place
from biotorch_assembly.assembly.graph.nodes import Value
from biotorch_assembly.assembly.graph.scopes import Scope
from biotorch_assembly.errors import AssemblyError, prefixed, suggest

ZEROS = "zeros"
FLAG = "the flag"


class Repeat:
    """`carried` is the scope around all rounds. It holds what the rounds so far have written."""

    def __init__(
        self, builder: Builder, step: Step, place: Place, carried: Scope, count: int
    ) -> None:
        self.builder, self.step, self.carried, self.count = builder, step, carried, count
        self.done: Value | None = None
        self.zeros: dict[str, Value] = {}
        first = {}
        for name, source in (step.fields.initial or {}).items():
            if source != ZEROS:
                with prefixed(f"{step.key}initial.{name}"):
                    first[name] = carried.activation(source, f"a first value of {name}")
            elif (supplied := carried.inputs.values.get(carried.input_name(name))) is not None:
                first[name] = supplied
            else:
                first[name] = self.zeros[name] = builder.add(ops.ZEROS, place, f"first {name}", {})
        carried.written |= first

    @contextmanager
    def round(self, number: int, place: Place) -> Iterator[Scope]:
        """The scope around one round: that of `per_round`, and of gradients that are stopped."""
        builder, fields, entries = self.builder, self.step.fields, {}
        if self.done:
            builder.begin(ops.SKIP_IF, done=self.done)
        if fields.stop_gradient and number:
            entries = {
                name: builder.add(ops.STOP_GRADIENT, place, f"{name} before", {"tensor": value})
                for name, value in self.carried.written.items()
                if value.kind == "float"
            }
        for name, source in (fields.per_round or {}).items():
            with prefixed(f"{self.step.key}per_round.{name}"):
                stack = {"stack": self.carried.activation(source, "an entry for each round")}
            options = {"number": number, "rounds": self.count}
            entries[name] = builder.add(ops.ENTRY, place, f"{name} of round", stack, **options)
        if fields.checkpoint:
            builder.begin(ops.CHECKPOINT)
        yield Scope(self.carried, written=entries)
        for _ in filter(None, [fields.checkpoint, self.done]):
            builder.end()

    def latest(
        self, old: Mapping[str, Value], new: Mapping[str, Value], place: Place
    ) -> dict[str, Value]:
        """A round's results, or those from before it if the repeat had ended."""
        if not (done := self.done):
            return dict(new)
        return {
            name: self.builder.add(
                ops.LATEST, place, f"{name} as of", {"done": done, "old": old[name], "new": value}
            )
            for name, value in new.items()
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
            self.done = self.latest({FLAG: self.done or flag}, {FLAG: flag}, place)[FLAG]
