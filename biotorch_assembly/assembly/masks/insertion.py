"""Add the nodes that make each step's masks and indices, and those that clear padding."""

from collections import ChainMap
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from biotorch_assembly.assembly.config import sources
from biotorch_assembly.assembly.graph import ops as graph_ops
from biotorch_assembly.assembly.graph.nodes import (
    RESULT,
    Graph,
    GraphOp,
    Mask,
    Node,
    StepOp,
    Value,
    is_step,
)
from biotorch_assembly.assembly.graph.shapes import Shapes
from biotorch_assembly.assembly.masks import checks, ops
from biotorch_assembly.assembly.masks.padding import Padding, inherits_padding
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.axes import names_in


def insert_masks(
    graph: Graph,
    shapes: Shapes,
    padding: Padding,
    must_keep_all: Mapping[str, Mapping[str, str]],
    without_dropout: Collection[str],
) -> Graph:
    """The graph with all that its nodes need to run, the sizes among their options too.

    `must_keep_all` has, by step and mask, the refusal if that mask excludes anything.
    `without_dropout` are the modules that are in `eval()`.
    """
    insertion, sums = _Insertion(shapes, padding), set[Value]()
    for node in graph.nodes:
        insertion.path = node.path
        if is_step(node):
            refusals = must_keep_all.get(node.op.step.key, {})
            node = insertion.step(node, refusals, node.op.module not in without_dropout)
        elif node.op is graph_ops.ZEROS:
            if (shape := shapes.shape(zeros := node.outputs[RESULT])) is None:
                raise AssemblyError(f"initial: Nothing gives the shape of the {zeros.name}.")
            node = replace(node, options={"shape": shape, "kind": zeros.kind})
        elif node.op is graph_ops.ADD or any(node.inputs[name] in sums for name in node.op.alike):
            sums.add(node.outputs[RESULT])
        insertion.keep(node)
        insertion.position += 1
    insertion.path = ""
    outputs = {n: insertion.cleared(v) if v in sums else v for n, v in graph.outputs.items()}
    return Graph(insertion.nodes, outputs)


class _Insertion:
    def __init__(self, shapes: Shapes, padding: Padding) -> None:
        self.shapes, self.padding = shapes, padding
        self.nodes: list[Node] = []
        self.path = ""
        self.position = 0
        """Of the node at hand, in the graph without masks."""
        self.made: ChainMap[Hashable, Any] = ChainMap()
        """What later nodes may reuse: not what a round made that may have been skipped."""
        self.around: list[ChainMap[Hashable, Any]] = []
        self.rank: dict[Value, int] = {}

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        if node.op is graph_ops.END:
            self.made = self.around.pop()
        elif node.op in graph_ops.SECTIONS:
            self.around.append(self.made)
            self.made = self.made.new_child() if node.op is graph_ops.SKIP_IF else self.made

    def step(self, node: Node[StepOp], refusals: Mapping[str, str], drops: bool) -> Node[StepOp]:
        specs, masks, inputs = node.op.signature.inputs, dict(node.op.masks), dict(node.inputs)
        for name, value in node.inputs.items():
            if not (padding := specs[name].padding):
                inputs[name] = self.cleared(value)
            elif inherits_padding(masks[padding]):
                masks[padding] = self._padding(value) or masks[padding]
        options = {**node.options, **self.shapes.size_options(node)}
        for name in () if specs else node.op.declaration.sizes:
            if options.get(name, 0) is None:
                key = node.op.step.key + name
                raise AssemblyError(f"{node.label}: Nothing gives its {name}. Declare {key}.")
        for name, mask in masks.items():
            if (rate := mask.spec.dropout) and not drops:
                # A mask that the caller supplied as a tensor stays in force, with its rate.
                if not (isinstance(mask.source, sources.Named | sources.Draw) and mask.tensors):
                    options[rate] = 0.0
                mask = mask.within or Mask(sources.ALL, mask.spec) if mask.is_drawn else mask
            if not (like := self._like(node, specs[name].axes)):
                raise AssemblyError(
                    f"{node.label}: No tensor gives the size of every axis of {name} "
                    f"[{specs[name].axes}]."
                )
            inputs[name] = self._full(mask, like)
            if name in refusals:
                checked = {"mask": inputs[name]}
                inputs[name] = self._add(checks.REQUIRE_FULL, checked, refusal=refusals[name])
        for name in masks:
            if (spec := specs[name]).into and (real := spec.in_range_where):
                checked = {"index": inputs[name], "mask": inputs[real]}
                checked |= {"target": like} if (like := self._like(node, spec.into)) else {}
                names = name, spec.axes, spec.into, real
                inputs[name] = self._add(checks.REQUIRE_IN_RANGE, checked, names=names)
        return Node(node.path, node.op._replace(masks=masks), options, inputs, node.outputs)

    def cleared(self, value: Value) -> Value:
        if not (padding := self._padding(value)):
            return value
        lengths = (self.shapes.lengths(value) or [])[:-1]
        terms = [("N", {"N": length or ("tensor", dim)}) for dim, length in enumerate(lengths)]
        like = self._all_true(terms, {} if all(lengths) else {"tensor": value})
        result, keep = replace(value, header=None), self._mask(padding, like)
        self.keep(Node(self.path, ops.CLEAR, {}, {"tensor": value, "keep": keep}, {RESULT: result}))
        return result

    def _padding(self, value: Value) -> Mask | None:
        return self.padding.of(value, self.position)

    def _add(self, op: GraphOp, inputs: Mapping[str, Value], **options: Any) -> Value:
        if not (result := self.made.get(key := (op, *inputs.values(), repr(options)))):
            result = self.made[key] = Value("a mask", "mask", "a mask")
            self.nodes.append(Node(self.path, op, options, inputs, {RESULT: result}))
        return result

    def _like(self, node: Node[StepOp], pattern: str) -> Value | None:
        """All True, in a shape of the step. Its activations show a size that only values tell."""
        axes = self.shapes.axes(node)
        if like := self.made.get((axes, pattern)):
            return like
        shown: dict[str, Any] = {
            term: (name, dim)
            for name in node.inputs
            for dim, term in enumerate(axes.terms(node.op.signature.inputs[name].axes) or ())
        }
        terms = [
            ("N", {"N": whole})
            if (whole := axes.lengths(term)[0] or shown.get(term))
            else (term, {n: axes.lengths(n)[0] or shown.get(n) for n in names_in(term)})
            for term in axes.terms(pattern) or ()
        ]
        lengths = [length for _, named in terms for length in named.values()]
        if None in lengths:
            return None
        if any(isinstance(length, tuple) for length in lengths):
            return self._all_true(terms, node.inputs)
        return self.made.setdefault((axes, pattern), self._all_true(terms, {}))

    def _all_true(self, terms: Sequence[Any], inputs: Mapping[str, Value]) -> Value:
        like = self._add(ops.ALL_TRUE, inputs, terms=terms)
        self.rank[like] = len(terms)
        return like

    def _full(self, mask: Mask, like: Value) -> Value:
        """The mask in its whole shape."""
        if not (value := self.made.get((mask, like))):
            value = self._mask(mask, like)
            if value is not like and value not in mask.tensors.values():
                value = self._add(ops.EXPAND, {"mask": value, "like": like})
            self.made[mask, like] = value
        return value

    def _mask(self, mask: Mask, like: Value) -> Value:
        """The mask in a shape that broadcasts to that of `like`."""
        if mask.padding_of:
            return self._combined(
                ops.ANY_REAL, [self._real(each, like) for each in mask.padding_of]
            )
        parts = [self._source(mask.source, mask, like)]
        if mask.pair_mask:
            square = self._all_true(
                [("N", {"N": ("like", d)}) for d in (0, -1, -1)], {"like": like}
            )
            pairs = self._full(mask.pair_mask, square)
            parts.append(self._add(ops.REAL_COLUMNS, {"like": like, "pair_mask": pairs}))
        if mask.within and not mask.within.keeps_all:
            parts.append(self._mask(mask.within, like))
        return self._combined(ops.AND, parts)

    def _real(self, mask: Mask, like: Value) -> Value:
        full = self._full(mask, like)
        return self._add(ops.REAL, {"mask": full}, real=mask.spec.real) if mask.spec.real else full

    def _combined(self, op: GraphOp, masks: Sequence[Value]) -> Value:
        distinct = {f"mask{n}": mask for n, mask in enumerate(dict.fromkeys(masks))}
        return self._add(op, distinct) if len(distinct) > 1 else masks[0]

    def _source(self, source: sources.Source, mask: Mask, like: Value) -> Value:
        spec, rank, inputs = mask.spec, self.rank[like], {"like": like}
        if name := source.tensor_name:
            value = inputs["of"] = self._tensor(mask.tensors[name], source.of_kind or spec.kind)
            dims = tuple(source.dims(spec, rank, self.shapes.lengths(mask.tensors[name])))
            if len(dims) < rank:
                inputs["of"] = self._add(ops.SPREAD, {"tensor": value}, dims=dims, rank=rank)
        match source:
            case sources.All():
                return like
            case sources.Auto() if mask.inherited:
                return self._mask(mask.inherited, like)
            case sources.Named() | sources.Draw(supplied=True):
                return inputs["of"]
            case sources.Draw():
                terms, drawn = spec.axes.split(), source.axes
                dims = tuple(d for d in range(rank) if drawn is None or terms[d] in drawn)
                options = {"keep": source.keep, "name": source.name, "dropout": bool(spec.dropout)}
                return self._add(ops.DRAW, inputs, dims=dims, **options)
            case sources.Not():
                return self._add(ops.NOT, {"mask": self._source(source.of, mask, like)})
            case sources.Combined():
                operands = [self._source(each, mask, like) for each in source.of]
                return self._combined(ops.AND if source.source == "and" else ops.OR, operands)
            case sources.WindowWithin():
                inputs["mask"] = self._tensor(mask.tensors[source.mask], "mask")
                inputs |= {"index": mask.tensors[source.index]} if source.index else {}
                names = source.mask, source.index
                return self._add(ops.WINDOW_WITHIN, inputs, radius=source.radius, names=names)
            case sources.Window():
                is_mask = spec.kind == "mask"
                return self._add(ops.WINDOW, inputs, radius=source.radius, is_mask=is_mask)
        fields = source.model_dump(exclude={"source", "of"})
        return self._add(ops.FORMULAS[type(source)], inputs, **fields)

    def _tensor(self, value: Value, kind: str) -> Value:
        if kind == "mask" and value.kind != "mask":
            return self._add(checks.AS_BOOL, {"tensor": value}, name=value.name)
        return value
