"""A block of a published model: which of a checkpoint's tensors it needs, lacks and leaves."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.checkpoints.names import Names, ends_with
from biotorch_assembly.files.checkpoints.tables import ROUND, Entry
from biotorch_assembly.files.tensors import Header

SOURCE = re.compile(r"(?P<name>[^[]+)(\[(?P<part>\d+)/(?P<parts>\d+)\])?")


@dataclass(eq=False)
class Block:
    """An entry of a table, matched with the names that start with `prefix`."""

    names: Names
    entry: Entry
    prefix: str
    steps: dict[str, Block] = field(default_factory=dict)
    sources: dict[str, re.Match[str]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.prefix[:-1]

    @property
    def label(self) -> str:
        return f"{self.names.table.model}'s {self.name or self.entry.runs_as[0]}"

    @property
    def arguments(self) -> list[str]:
        """The command-line arguments that run this block of its file."""
        choice = f"{'pipeline' if self.steps else 'op'}={self.entry.runs_as[0]}"
        return [choice, f"prefix={self.name}"] if self.name else [choice]

    def holds(self, inner: Block) -> bool:
        return inner is not self and inner.names is self.names and inner.needed <= self.needed

    def walk(self, path: str = "") -> Iterator[tuple[str, Block]]:
        """This block and all within it, each after the start of its parameters' names."""
        yield path, self
        for name, step in self.steps.items():
            yield from step.walk(f"{path}{name}.")

    @cached_property
    def parts(self) -> dict[str, Block]:
        """The blocks of single ops."""
        return {path: block for path, block in self.walk() if not block.entry.steps}

    @cached_property
    def needed(self) -> set[str]:
        own = {self.prefix + source["name"] for source in self.sources.values()}
        return own.union(*(step.needed for step in self.steps.values()))

    @cached_property
    def missing(self) -> list[str]:
        return sorted(name for name in self.needed if name not in self.names.headers)

    @cached_property
    def _unused(self) -> dict[str, str]:
        """Each with the child that it belongs to, as the innermost blocks around it say, if any."""
        beside: dict[str, list[str]] = {}
        for _, block in self.walk():
            beside.setdefault(block.prefix, []).extend(filter(None, [block.entry.beside]))

        def child_of(name: str) -> str:
            prefix = max((start for start in beside if name.startswith(start)), key=len)
            found = (re.match(rf"({child})(\.|$)", name[len(prefix) :]) for child in beside[prefix])
            return next((match[1] for match in found if match), "")

        return {n: child_of(n) for n in self.names.under(self.prefix) if n not in self.needed}

    @cached_property
    def left_out(self) -> list[str]:
        """The children of a pipeline's block that it does not run, without their numbers."""
        children = filter(None, self._unused.values()) if self.steps else ()
        return list(dict.fromkeys(re.sub(r".*\.\d+\.", "", child) for child in children))

    @property
    def lacks_msa_track(self) -> bool:
        return self.entry.leaves_msa_track or "outer_product_mean" in self.left_out

    @property
    def omission(self) -> str:
        """A sentence on what the pipeline leaves out of the block, if anything."""
        children = listing(self.left_out, most=12)
        if self.lacks_msa_track:
            return (
                f"Left out: the MSA track{f' ({children})' if children else ''}. Upstream adds it "
                "to the pair in every block, so this is not the pair that upstream gives."
            )
        return f"Left out of {self.label}: {children}." if children else ""

    @property
    def other_order(self) -> str | None:
        """The shipped pipeline whose order of steps it has, if its tensors show that variant."""
        if not (signs := self.entry.other_order):
            return None
        parent, held = re.sub(r"[^.]+\.$", "", self.prefix), self.names.headers
        has_sign = self.prefix + signs["holds"] in held or parent + signs["beside"] in held
        return signs["as_in"] if has_sign and parent + signs["unless_beside"] not in held else None

    @cached_property
    def left_over(self) -> list[str]:
        """By the names in the file."""
        strays = [self.names.headers[name] for name, child in self._unused.items() if not child]
        strays += [header for name, header in self.names.rivals.items() if name in self.needed]
        return list(dict.fromkeys(header.name for header in strays))

    @cached_property
    def is_ruled_out(self) -> bool:
        signs = filter(None, (block.entry.unless for _, block in self.walk()))
        return any(map(self.names.has_ending, signs))

    @property
    def problem(self) -> str:
        problems = [f"it lacks {listing(self.missing)}"] if self.missing else []
        if self.left_over:
            problems.append(f"it also holds {listing(self.left_over)}, which has no place in it")
        return "; ".join(problems)

    def stated(self, kind: str) -> dict[str, Any]:
        """The entry's `options` or `config`, with what `when` says of a block of this name."""
        values = dict(getattr(self.entry, kind))
        for ending, changes in self.entry.when.items():
            values |= changes.get(kind, {}) if ends_with(self.prefix, ending) else {}
        return values

    def tensors(self) -> dict[str, Header]:
        """An op's parameters, with matrices as [in, out] and heads as upstream keeps them."""
        headers = {name: self._tensor(source) for name, source in self.sources.items()}
        for name, matrix in self.entry.zeros.items():
            headers[name] = headers[matrix].transformed("new_zeros", headers[matrix].shape[-1:])
        return headers

    def _tensor(self, source: re.Match[str]) -> Header:
        header = self.names.headers[self.prefix + source["name"]]
        if self.names.table.matrices == "out_in" and len(header.shape) == 2:
            header = header.transformed("t")
        if not source["parts"]:
            return header
        width, rest = divmod(header.shape[-1] if header.shape else 1, int(source["parts"]))
        if rest:
            raise AssemblyError(
                f"{header.label} must split into {source['parts']} equal parts of output channels, "
                f"but as [in, out] it is {list(header.shape)}."
            )
        return header.transformed("narrow", -1, (int(source["part"]) - 1) * width, width)


def block_at(names: Names, entry: Entry, prefix: str) -> Block:
    block = Block(names, entry, prefix)
    for parameter, written in entry.tensors.items():
        choices = [match for text in written.split(" or ") if (match := SOURCE.fullmatch(text))]
        present = (choice for choice in choices if prefix + choice["name"] in names.headers)
        block.sources[parameter] = next(present, choices[0])
    for step, (inner, scope) in entry.steps.items():
        before, repeats, _ = scope.partition(ROUND)
        for number in map(str, range(max(names.depth(prefix + before), 1) if repeats else 1)):
            within = prefix + (scope and f"{scope.replace(ROUND, number)}.")
            block.steps[step.replace(ROUND, number)] = block_at(
                names, names.table.blocks[inner], within
            )
    return block
