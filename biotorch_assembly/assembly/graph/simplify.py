"""Compute equal results once, and drop those that nothing needs."""

from collections import ChainMap
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from biotorch_assembly.assembly.graph import ops
from biotorch_assembly.assembly.graph.nodes import Graph, Node, Value, is_step


class Merged(NamedTuple):
    graph: Graph
    reused: set[str]
    """The paths of the steps whose results also serve a later one."""


def merge_equal(graph: Graph, observed: Collection[str]) -> Merged:
    """Nodes are equal if their op, parameters, options and inputs are. A draw's name is an option.

    This one rule moves work out of a repeat: only its first round is left to do it.
    """
    nodes, reused, same = [], set(), dict[Value, Value]()
    earlier: ChainMap[Hashable, Node] = ChainMap()
    around: list[ChainMap[Hashable, Node]] = []

    def renamed(values: Mapping[str, Value]) -> dict[str, Value]:
        return {name: same.get(value, value) for name, value in values.items()}

    for node in graph.nodes:
        if not same.keys().isdisjoint(node.inputs.values()):
            node = Node(node.path, node.op, node.options, renamed(node.inputs), node.outputs)
        first = node
        if node.op is ops.END:
            earlier = around.pop()
        elif node.op in ops.SECTIONS:
            # A round may be skipped, and a hook may change what a module reads and gives.
            around.append(earlier)
            inner = {ops.SKIP_IF: earlier.new_child(), ops.MODULE: ChainMap()}
            earlier = inner.get(node.op, earlier)
        elif not (is_step(node) and node.op.module in observed):
            first = earlier.setdefault(_key(node), node)
        if first is node:
            nodes.append(node)
        else:
            same.update(zip(node.outputs.values(), first.outputs.values(), strict=True))
            reused.update([first.path] if is_step(first) else [])
    return Merged(Graph(nodes, renamed(graph.outputs)), reused)


def _key(node: Node) -> Hashable:
    op: Hashable = node.op
    if is_step(node):
        has_parameters = node.op.signature.held_by("parameters")
        op = node.op.declaration, node.op.module if has_parameters else None
    return op, repr(node.options), *node.inputs.values()


def prune(graph: Graph, observed: Collection[str]) -> Graph:
    """Each node is left with the outputs that are needed. A step with hooks always runs."""
    nodes, needed = [], set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if is_step(node) and node.op.module in observed:
            needed.update(node.outputs[name] for name in node.op.signature.outputs)
        outputs = {name: value for name, value in node.outputs.items() if value in needed}
        if outputs or not node.outputs:
            needed.update(node.inputs.values())
            is_whole = len(outputs) == len(node.outputs)
            nodes.append(
                node if is_whole else Node(node.path, node.op, node.options, node.inputs, outputs)
            )
    return Graph(nodes[::-1], graph.outputs)
