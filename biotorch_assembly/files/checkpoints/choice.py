"""Which block of a checkpoint a step means, or why none will do."""

from collections.abc import Mapping, Sequence
from typing import Any

from biotorch_assembly.errors import AssemblyError, listing, suggest
from biotorch_assembly.files.checkpoints.blocks import Block
from biotorch_assembly.files.checkpoints.checkpoint import Checkpoint
from biotorch_assembly.files.checkpoints.families import NUMBER, families, family_names
from biotorch_assembly.files.checkpoints.names import dotted


def choose_block(
    checkpoint: Checkpoint,
    prefix: str | None,
    fitting: Sequence[Block],
    kind: str,
    key: str,
    options: Mapping[str, Any],
) -> Block:
    """Of the blocks that fit an op or pipeline `kind`, the one that the prefix and `options` leave.

    `key` is how an override names the step, for messages.
    """
    blocks, label = checkpoint.blocks.find(prefix or ""), checkpoint.label
    if not fitting:
        raise AssemblyError(_why_none_fits(blocks, prefix or "", label, kind))
    if not (chosen := fitting if prefix is None else _blocks_under(prefix, fitting)):
        advice = _suggest_block(prefix or "", fitting)
        if there := _suggest_commands(_blocks_under(prefix or "", blocks)):
            advice = f"{there}Choose from: {family_names(fitting)}."
        raise AssemblyError(f"{key}prefix={prefix} names no block for {kind} in {label}. {advice}")
    chosen = _outermost(chosen)
    first, *others = chosen = [block for block in chosen if _agrees(block, options)] or chosen
    if others:
        whole = _outermost([b for b in blocks if b.steps and all(map(b.holds, chosen))])
        raise AssemblyError(
            f"{label} has {len(chosen)} blocks for {kind}: {family_names(chosen)}. Pick one with "
            f"{key}prefix={'.'.join(filter(None, [checkpoint.weight_set, first.name]))}"
            + (f", or run them all with {' '.join(whole[-1].arguments)}." if whole else ".")
        )
    if first.problem:
        raise AssemblyError(f"{first.label} in {label} does not fit {kind}: {first.problem}.")
    return first


def _agrees(block: Block, options: Mapping[str, Any]) -> bool:
    return all(options.get(name, value) == value for name, value in block.stated("options").items())


def _why_none_fits(blocks: Sequence[Block], prefix: str, label: str, kind: str) -> str:
    for block in blocks:
        if reason := block.entry.not_as.get(kind):
            return f"{kind} cannot run {block.label}. {reason} Say {' '.join(block.arguments)}."
    there = _suggest_commands(_blocks_under(prefix, blocks))
    return (
        f"{label} has no block for {kind}. {there or _suggest_commands(blocks)}"
        "`inspect` lists all that it holds."
    )


def _blocks_under(typed: str, blocks: Sequence[Block]) -> list[Block]:
    """The blocks of that name, or else those whose tensors are all under it."""
    prefixes = {names: names.prefix(typed) for names in {block.names for block in blocks}}
    return [block for block in blocks if block.prefix == prefixes[block.names]] or [
        block for block in blocks if all(n.startswith(prefixes[block.names]) for n in block.needed)
    ]


def _outermost(blocks: Sequence[Block]) -> list[Block]:
    def is_inside(inner: Block, outer: Block) -> bool:
        is_below = inner.prefix.startswith(outer.prefix) and len(inner.parts) <= len(outer.parts)
        return is_below and outer.holds(inner)

    pipelines = [block for block in blocks if block.steps]
    return [block for block in blocks if not any(is_inside(block, outer) for outer in pipelines)]


def _suggest_block(typed: str, blocks: Sequence[Block]) -> str:
    # A block of another number is spelt nearly the same, and is not what was meant.
    numbers = NUMBER.findall(dotted(typed))
    nearest = suggest(typed, (b.name for b in blocks if NUMBER.findall(b.name) == numbers))
    held = f"It has: {family_names(blocks)}."
    return f"{nearest} {held}" if nearest.endswith("?") else held


def _suggest_commands(blocks: Sequence[Block]) -> str:
    """A sentence, with a space after it, on how to run those that are whole. Empty if none is."""
    groups = families(_outermost([block for block in blocks if not block.problem]))
    commands = listing((" ".join(group[0].arguments) for group in groups), most=8)
    return f"What is there runs with {commands}. " if commands else ""
