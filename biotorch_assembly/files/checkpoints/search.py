"""Look among a checkpoint's blocks, and list them for a user."""

import re
from collections.abc import Iterable, Sequence

from biotorch_assembly.errors import listing, suggest
from biotorch_assembly.files.checkpoints.blocks import Block
from biotorch_assembly.files.checkpoints.names import dotted

NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


def blocks_under(typed: str, blocks: Sequence[Block]) -> list[Block]:
    """The blocks of that name, or else those whose tensors are all under it."""
    prefixes = {names: names.prefix(typed) for names in {block.names for block in blocks}}
    return [block for block in blocks if block.prefix == prefixes[block.names]] or [
        block for block in blocks if all(n.startswith(prefixes[block.names]) for n in block.needed)
    ]


def outermost(blocks: Sequence[Block]) -> list[Block]:
    def is_inside(inner: Block, outer: Block) -> bool:
        is_below = inner.prefix.startswith(outer.prefix) and len(inner.parts) <= len(outer.parts)
        return is_below and outer.holds(inner)

    pipelines = [block for block in blocks if block.steps]
    return [block for block in blocks if not any(is_inside(block, outer) for outer in pipelines)]


def families(blocks: Iterable[Block]) -> list[list[Block]]:
    """Blocks of one kind whose names differ only in numbers."""
    groups: dict[tuple[str, ...], list[Block]] = {}
    for block in sorted(blocks, key=lambda block: list(map(int, NUMBER.findall(block.name)))):
        groups.setdefault((NUMBER.sub("#", block.name), block.entry.runs_as[0]), []).append(block)
    return list(groups.values())


def family_name(group: list[Block]) -> str:
    """Such as `layers.{0..47}.transition`."""
    ends = zip(group[0].name.split("."), group[-1].name.split("."), strict=True)
    return ".".join(first if first == last else f"{{{first}..{last}}}" for first, last in ends)


def family_names(blocks: Sequence[Block]) -> str:
    return listing(map(family_name, families(blocks)), most=24)


def suggest_block(typed: str, blocks: Sequence[Block]) -> str:
    # A block of another number is spelt nearly the same, and is not what was meant.
    numbers = NUMBER.findall(dotted(typed))
    nearest = suggest(typed, (b.name for b in blocks if NUMBER.findall(b.name) == numbers))
    held = f"It has: {family_names(blocks)}."
    return f"{nearest} {held}" if nearest.endswith("?") else held


def suggest_commands(blocks: Sequence[Block]) -> str:
    """A sentence, with a space after it, on how to run those that are whole. Empty if none is."""
    groups = families(outermost([block for block in blocks if not block.problem]))
    commands = listing((" ".join(group[0].arguments) for group in groups), most=8)
    return f"What is there runs with {commands}. " if commands else ""
