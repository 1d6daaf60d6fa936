"""Which block of a checkpoint a step means, or why none will do."""

import re
from collections.abc import Iterable, Sequence

from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.errors import AssemblyError, listing, suggest
from biotorch_assembly.files.layouts.blocks import Block
from biotorch_assembly.files.layouts.names import dotted

NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


def choose_block(
    step: Step, blocks: Sequence[Block], label: str, weight_set: str = ""
) -> Block | None:
    """None for a pipeline that is no block, whose steps then each look for their own."""
    fitting = [block for block in blocks if _fits(block, step)]
    typed = step.fields.prefix
    if not fitting and not step.op and not step.published and typed is None:
        return None
    if not fitting:
        raise AssemblyError(_why_none_fits(step, blocks, label))
    chosen = fitting if typed is None else _at(typed, fitting)
    if not chosen:
        there = _runnable(_at(typed or "", blocks))
        raise AssemblyError(
            f"{step.key}prefix={typed} names no block for {_runs(step)} in {label}. "
            + _instead(there)
            + (f"Choose from: {_listed(fitting)}." if there else _nearest(typed or "", fitting))
        )
    chosen = _outermost(chosen)
    chosen = [block for block in chosen if _agrees(block, step)] or chosen
    if len(chosen) > 1:
        whole = [b for b in blocks if b.steps and all(_is_within(c, b) for c in chosen)]
        raise AssemblyError(
            f"{label} has {len(chosen)} blocks for {_runs(step)}: {_listed(chosen)}. Pick one with "
            f"{step.key}prefix={'.'.join(filter(None, [weight_set, chosen[0].name]))}"
            + (f", or run them all with {_command(_outermost(whole)[-1])}." if whole else ".")
        )
    if problem := chosen[0].problem:
        raise AssemblyError(f"{chosen[0].label} in {label} does not fit {_runs(step)}: {problem}.")
    return chosen[0]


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


def _fits(block: Block, step: Step) -> bool:
    if step.op or step.published:
        return (step.op.name if step.op else step.published) in block.entry.runs_as
    # Any other pipeline must have the block's steps, in its order.
    own = [(step.path_to(inner), inner.op.name) for inner in step.walk() if inner.op]
    parts = {without_rounds(path): part.entry.runs_as for path, part in block.parts.items()}
    same_steps = [path for path, _ in own] == list(parts)
    return same_steps and all(op in parts[path] for path, op in own)


def without_rounds(path: str) -> str:
    return re.sub(r"(?<![^.])\d+\.", "", path)


def _agrees(block: Block, step: Step) -> bool:
    options = block.stated("options").items()
    return all(step.options[name] == value for name, value in options if name in step.chosen)


def _at(typed: str, blocks: Sequence[Block]) -> list[Block]:
    """The blocks of that name, or else those whose tensors are all under it."""
    pairs = [(block, block.names.prefix(typed)) for block in blocks]
    return [block for block, prefix in pairs if block.prefix == prefix] or [
        block for block, prefix in pairs if all(n.startswith(prefix) for n in block.needed)
    ]


def _is_within(inner: Block, outer: Block) -> bool:
    return inner is not outer and inner.names is outer.names and inner.needed <= outer.needed


def _outermost(blocks: Sequence[Block]) -> list[Block]:
    def is_inside(inner: Block, outer: Block) -> bool:
        return len(outer.parts) >= len(inner.parts) and inner.prefix.startswith(outer.prefix)

    pipelines = [block for block in blocks if block.steps]
    return [
        block
        for block in blocks
        if not any(is_inside(block, outer) and _is_within(block, outer) for outer in pipelines)
    ]


def _runs(step: Step) -> str:
    return step.op.name if step.op else step.published or "this pipeline"


def choosing_words(block: Block) -> list[str]:
    """The command-line arguments that run this block of its file."""
    choice = f"{'pipeline' if block.steps else 'op'}={block.entry.runs_as[0]}"
    return [choice, f"prefix={block.name}"] if block.name else [choice]


def _command(block: Block) -> str:
    return " ".join(choosing_words(block))


def _listed(blocks: Sequence[Block]) -> str:
    return listing(map(family_name, families(blocks)), most=24)


def _runnable(blocks: Sequence[Block]) -> list[Block]:
    return [block for block in blocks if not block.problem]


def _nearest(typed: str, blocks: Sequence[Block]) -> str:
    # A block of another number is spelt nearly the same, and is not what was meant.
    numbers = NUMBER.findall(dotted(typed))
    advice = suggest(typed, (b.name for b in blocks if NUMBER.findall(b.name) == numbers))
    return f"{advice} " * advice.endswith("?") + f"It has: {_listed(blocks)}."


def _instead(blocks: Sequence[Block]) -> str:
    if not blocks:
        return ""
    commands = (_command(group[0]) for group in families(_outermost(blocks)))
    return f"What is there runs with {listing(commands, most=8)}. "


def _why_none_fits(step: Step, blocks: Sequence[Block], label: str) -> str:
    for block in blocks:
        if reason := block.entry.not_as.get(_runs(step)):
            return f"{_runs(step)} cannot run {block.label}. {reason} Say {_command(block)}."
    there = _runnable(_at(step.fields.prefix or "", blocks)) or _runnable(blocks)
    return (
        f"{label} has no block for {_runs(step)}. {_instead(there)}"
        "`inspect` lists all that it holds."
    )
