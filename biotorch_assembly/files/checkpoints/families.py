"""List many blocks in few words."""

import re
from collections.abc import Iterable, Sequence

from biotorch_assembly.errors import listing
from biotorch_assembly.files.checkpoints.blocks import Block

NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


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
