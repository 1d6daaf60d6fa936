"""Decide for each node what it frees, whether it may overwrite, and whether autograd follows it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from biotorch_assembly.assembly.graph import ops
from biotorch_assembly.assembly.graph.nodes import Graph, Node, StepOp, Value, is_step
from biotorch_assembly.assembly.masks.ops import CLEAR

OVERWRITES = {ops.ADD: "update", CLEAR: "tensor"}


class Instruction(NamedTuple):
    node: Node
    frees: tuple[Value, ...]
    is_tracked: bool
    """False if no gradient can reach it."""


class Section(NamedTuple):
    """The instructions from a node that begins a section to its end, those two included."""

    instructions: list[Instruction | Section]
    needs: tuple[Value, ...]
    """From before it."""
    gives: tuple[Value, ...]
    """To what comes after it."""
    frees: tuple[Value, ...]
    steps: list[StepOp]
    modules: frozenset[str]
    """The paths of its steps' modules, and of the observed groups within it."""


def schedule(graph: Graph, observed: Collection[str]) -> list[Instruction]:
    instructions, alive = [], set(graph.outputs.values())
    tracked = set(alive)
    for node in reversed(graph.nodes):
        is_observed = node.op is ops.END or (is_step(node) and node.op.module in observed)
        is_tracked = is_observed or not tracked.isdisjoint(node.outputs.values())
        if is_tracked and node.op is not ops.STOP_GRADIENT:
            tracked.update(node.inputs.values())
        frees = {v: None for v in (*node.inputs.values(), *node.outputs.values()) if v not in alive}
        alive.update(node.inputs.values())
        instructions.append(Instruction(node, tuple(frees), is_tracked))
    return _with_overwriting(instructions[::-1], observed)


def _with_overwriting(
    instructions: Sequence[Instruction], observed: Collection[str]
) -> list[Instruction]:
    """A tensor may be overwritten at its last use, if nothing else can have seen its memory."""
    decided, private = [], dict[Value, bool]()
    for node, frees, is_tracked in instructions:
        if is_step(node):
            # A user's op may return its argument, and a hook may keep anything.
            is_fresh = node.op.declaration.is_built_in and node.op.module not in observed
        else:
            is_fresh = node.op is ops.ADD
            spare = node.inputs.get(OVERWRITES.get(node.op, ""))
            if spare in frees and private.get(spare) == is_tracked:
                node = replace(node, options={"overwrite": True})
        if is_fresh:
            private |= dict.fromkeys(node.outputs.values(), is_tracked)
        elif node.outputs:
            for value in node.inputs.values():
                private.pop(value, None)
        else:  # A section may run twice, or show its tensors to a hook.
            private.clear()
        decided.append(Instruction(node, frees, is_tracked))
    return decided


def nested(instructions: Sequence[Instruction]) -> list[Instruction | Section]:
    levels: list[list[Instruction | Section]] = [[]]
    starts = []
    for position, instruction in enumerate(instructions):
        if instruction.node.op in ops.SECTIONS:
            levels.append([])
            starts.append(position)
        levels[-1].append(instruction)
        if instruction.node.op is ops.END:
            within = instructions[starts.pop() : position + 1]
            made = {v: None for each in within for v in each.node.outputs.values()}
            needs = {v: None for each in within for v in each.node.inputs.values() if v not in made}
            freed = {value for each in within for value in each.frees}
            gives = tuple(value for value in made if value not in freed)
            frees = tuple(value for value in needs if value in freed)
            steps = [each.node.op for each in within if is_step(each.node)]
            groups = [each.node.path for each in within if each.node.op is ops.MODULE]
            modules = frozenset([*groups, *(step.module for step in steps)])
            section = Section(levels.pop(), tuple(needs), gives, frees, steps, modules)
            levels[-1].append(section)
    return levels[0]
