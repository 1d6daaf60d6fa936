"""Recognise the blocks of published models by the names of a checkpoint's tensors."""

from collections.abc import Iterable, Mapping

from biotorch_assembly.files.checkpoints.blocks import Block, block_at
from biotorch_assembly.files.checkpoints.names import Names, dotted, ends_with
from biotorch_assembly.files.checkpoints.tables import Entry, Table, tables
from biotorch_assembly.files.tensors import Header


class BlockFinder:
    """Goes over a checkpoint's names once for each table, however many steps ask."""

    def __init__(self, headers: Mapping[str, Header]) -> None:
        self._headers = headers
        self._by_table: dict[tuple[Table, str], tuple[Names, list[Block]]] = {}
        self._by_prefix: dict[str, list[Block]] = {}

    def find(self, prefix: str = "") -> list[Block]:
        """The blocks of which more than half is there, so that a damaged one can say what it lacks.

        A block is looked for under the names that its table expects, at the top of the file, and
        at `prefix`.
        """
        if prefix not in self._by_prefix:
            found = [block for table in tables() for block in self._of_table(table, prefix)]
            self._by_prefix[prefix] = _of_the_likeliest_model(found)
        return self._by_prefix[prefix]

    def _of_table(self, table: Table, prefix: str) -> list[Block]:
        entries = table.blocks.values()
        wrapper = next((w for w in table.wrappers if dotted(prefix).startswith(f"{w}.")), "")
        if (table, wrapper) not in self._by_table:
            names = Names(self._headers, table, wrapper)
            places = ((entry, scope) for entry in entries for scope in names.scopes_like(entry.at))
            self._by_table[table, wrapper] = names, _present(names, places)
        names, expected = self._by_table[table, wrapper]
        scopes = dict.fromkeys(["", names.prefix(prefix)])
        places = ((e, scope) for scope in scopes for e in entries if not ends_with(scope, e.at))
        guesses = _best_guesses(_present(names, places), expected)
        return expected + [g for g in guesses if not _is_of_another(g, expected + guesses)]


def _present(names: Names, places: Iterable[tuple[Entry, str]]) -> list[Block]:
    blocks = (block_at(names, entry, scope) for entry, scope in places)
    return [b for b in blocks if 2 * len(b.missing) < len(b.needed) and not b.is_ruled_out]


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
