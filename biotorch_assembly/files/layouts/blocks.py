"""Recognise the blocks of published models by the names of a checkpoint's tensors."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.layouts import ROUND, Entry, tables
from biotorch_assembly.files.layouts.names import Names
from biotorch_assembly.files.tensors import Header

SOURCE = re.compile(r"(?P<name>[^[]+)(\[(?P<part>\d+)/(?P<parts>\d+)\])?")


@dataclass(eq=False)
class Block:
    """An entry of a table, laid over the names that start with `prefix`."""

    names: Names
    entry: Entry
    prefix: str
    steps: dict[str, "Block"] = field(default_factory=dict)
    sources: dict[str, re.Match[str]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.prefix[:-1]

    @property
    def label(self) -> str:
        return f"{self.names.table.model}'s {self.name or self.entry.runs_as[0]}"

    def walk(self, path: str = "") -> Iterator[tuple[str, "Block"]]:
        """This block and all within it, each after the start of its parameters' names."""
        yield path, self
        for name, step in self.steps.items():
            yield from step.walk(f"{path}{name}.")

    @cached_property
    def parts(self) -> dict[str, "Block"]:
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
    def label_of_part(self) -> str:
        if not self.lacks_msa_track:
            return self.label
        steps = dict.fromkeys(path.split(".")[-2] for path in self.parts)
        return f"only the pair updates ({', '.join(steps)}) of {self.label}"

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
    def orders(self) -> dict[str, tuple[list[str], bool]]:
        """By a pipeline's path, where models differ: its order, and whether that is the other."""
        orders, held = {}, self.names.headers
        for path, block in self.walk():
            if other := block.entry.other_order:
                parent = re.sub(r"[^.]+\.$", "", block.prefix)
                has_sign = block.prefix + other["holds"] in held or parent + other["beside"] in held
                is_other = has_sign and parent + other["unless_beside"] not in held
                usual = [n.rpartition(".")[2] for n in block.entry.steps if ROUND in n]
                orders[f"{path}{other['step']}."] = other["order"] if is_other else usual, is_other
        return orders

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
        return "; ".join(
            [f"it lacks {listing(self.missing)}"] * bool(self.missing)
            + [f"it also holds {listing(self.left_over)}, which has no place in it"]
            * bool(self.left_over)
        )

    def stated(self, kind: str) -> dict[str, Any]:
        """The entry's `options` or `config`, with what `when` says of a block of this name."""
        values = dict(getattr(self.entry, kind))
        for ending, changes in self.entry.when.items():
            values |= changes.get(kind, {}) if _ends_with(self.prefix, ending) else {}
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


def find_blocks(headers: Mapping[str, Header], prefix: str | None = None) -> list[Block]:
    """The blocks of which more than half is there, so that a damaged one can say what it lacks.

    A block is looked for under the names that its table expects, at the top of the file, and at
    `prefix`.
    """
    found: list[Block] = []
    for table in tables():
        names = Names(headers, table, prefix or "")
        anywhere = dict.fromkeys(["", names.prefix(prefix or "")])
        expected = [
            block
            for entry in table.blocks.values()
            for scope in names.scopes
            if _ends_with(scope, entry.at)
            if _is_there(block := _laid_over(names, entry, scope))
        ]
        unexpected = [
            block
            for scope in anywhere
            for entry in table.blocks.values()
            if not _ends_with(scope, entry.at)
            if _is_there(block := _laid_over(names, entry, scope))
        ]
        guesses = _best_guesses(unexpected, expected)
        found += expected + [g for g in guesses if not _is_of_another(g, expected + guesses)]
    return _of_the_likeliest_model(found)


def _ends_with(scope: str, ending: str | None) -> bool:
    return bool(re.search(rf"(^|\.)({ending})\.$", scope)) if ending else scope == ending


def _is_there(block: Block) -> bool:
    return 2 * len(block.missing) < len(block.needed) and not block.is_ruled_out


def _laid_over(names: Names, entry: Entry, prefix: str) -> Block:
    block = Block(names, entry, prefix)
    for parameter, written in entry.tensors.items():
        choices = [match for text in written.split(" or ") if (match := SOURCE.fullmatch(text))]
        present = (choice for choice in choices if prefix + choice["name"] in names.headers)
        block.sources[parameter] = next(present, choices[0])
    for step, (inner, scope) in entry.steps.items():
        before, repeats, _ = scope.partition(ROUND)
        for number in map(str, range(max(names.depth(prefix + before), 1) if repeats else 1)):
            within = prefix + (scope and f"{scope.replace(ROUND, number)}.")
            block.steps[step.replace(ROUND, number)] = _laid_over(
                names, names.table.blocks[inner], within
            )
    return block


def _best_guesses(guesses: list[Block], expected: list[Block]) -> list[Block]:
    """Where no name says what a module is, it is whatever explains its tensors best."""

    def misfit(block: Block) -> int:
        return len(block.missing) + len(block.left_over)

    def is_best(guess: Block) -> bool:
        named = [block for block in expected if block.prefix == guess.prefix]
        rivals = (block for block in guesses if block.prefix == guess.prefix)
        return not named and misfit(guess) == min(map(misfit, rivals))

    return list(filter(is_best, guesses))


def _is_of_another(guess: Block, blocks: list[Block]) -> bool:
    """A template stack's round has the tensors of an Evoformer's, but another order."""
    return bool(guess.steps) and any(
        not outer.missing
        and guess.needed < outer.needed
        and all(inner.entry is not guess.entry for _, inner in outer.walk())
        for outer in blocks
    )


def _of_the_likeliest_model(found: list[Block]) -> list[Block]:
    """Models share some names: those go to the model whose block around them is the largest."""

    def evidence(block: Block) -> tuple[int, int]:
        return len(block.needed) - len(block.missing), -len(block.missing)

    owners: dict[str, Names] = {}
    kept = []
    for block in sorted(found, key=evidence, reverse=True):
        headers = filter(None, map(block.names.headers.get, block.needed))
        claims = [*block.needed, *(header.name for header in headers)]
        if all(owners.get(name, block.names) is block.names for name in claims):
            owners |= dict.fromkeys(claims, block.names)
            kept.append(block)
    return kept
