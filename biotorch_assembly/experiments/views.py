"""Small samples of attention and updates, taken during a run for its report."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from biotorch_assembly.assembly.graph.nodes import Node, StepOp, is_step
from biotorch_assembly.assembly.graph.ops import SKIP_IF
from biotorch_assembly.assembly.graph.shapes import Shapes
from biotorch_assembly.assembly.run.execution import Run
from biotorch_assembly.ops.declare.signature import Spec, Tensors

MAX_PIXELS = 128
MAX_PANELS = 32
MAX_VIEWED_STEPS = 16
MAX_EXTRA_ELEMENTS = 1 << 25
MAX_RECOMPUTED_ELEMENTS = 1 << 21
SAMPLED_RESIDUES = 32
ENTROPY_CHUNK = 1 << 20


class Axis(NamedTuple):
    """Entry k of the view's axis stands for position `start + k·step` of `length`."""

    name: str
    length: int
    step: int = 1
    start: int = 0


class View(NamedTuple):
    """`values` is a grid of maps, [rows, columns, y, x], from the first item of the batch."""

    title: str
    axes: Sequence[Axis]
    values: Tensor


def last_rounds(nodes: Sequence[Node]) -> list[Node[StepOp]]:
    """Of each step, the rounds that may be its last: under `until` there are several."""
    last: dict[tuple[int, str], Node[StepOp]] = {}
    ends = 0
    for node in nodes:
        ends += node.op is SKIP_IF
        if is_step(node):
            last[ends, node.op.step.key] = node
    return list(last.values())


def viewed_steps(nodes: Sequence[Node]) -> set[Node[StepOp]]:
    """Of very many steps, those at either end."""
    last = last_rounds(nodes)
    keys = list(dict.fromkeys(node.op.step.key for node in last))
    shown = {*keys[: MAX_VIEWED_STEPS // 2], *keys[-MAX_VIEWED_STEPS // 2 :]}
    return {node for node in last if node.op.step.key in shown}


def free_extras(node: Node[StepOp], shapes: Shapes) -> list[str]:
    """The attention weights that the op forms anyway, so that asking for them changes no bit."""
    return [
        name
        for name, spec in _attentions(node).items()
        if spec.mean_over is None and _elements(node, spec, shapes) <= MAX_EXTRA_ELEMENTS
    ]


def views_of(
    run: Run, node: Node[StepOp], tensors: Tensors, results: Tensors
) -> Iterator[tuple[str, View]]:
    for name, spec in node.op.signature.results.items():
        terms = spec.axes.split()
        if spec.mean_over is not None:
            yield name, _among_few_residues(run, node, name, tensors)
        elif name in results and spec.softmax is not None and 2 < len(terms) < 6:
            yield name, _attention(node, name, results[name][0], tensors)
        elif name in results and name == "update" and terms[:-1] == ["B", "N", "N"]:
            title, names = "Pair update, RMS over channels", ("", "", "residues", "residues")
            view = _sampled(title, names, results[name][:1, None])
            size = torch.linalg.vector_norm(view.values, dim=-1) / math.sqrt(view.values.shape[-1])
            yield name, view._replace(values=size)


def entropies_of(
    run: Run, node: Node[StepOp], tensors: Tensors, results: Tensors
) -> Iterator[tuple[str, float]]:
    """The mean entropy, in nats, of each attention's rows that attend to anything."""
    attentions = _attentions(node)
    if missing := [
        name
        for name, spec in attentions.items()
        if name not in results and _elements(node, spec, run.shapes) <= MAX_RECOMPUTED_ELEMENTS
    ]:  # A second call, since asking for these may give the outputs other bits.
        results = run.apply(node, tensors, missing)
    for name in filter(results.__contains__, attentions):
        weights = results[name].movedim(attentions[name].softmax or 0, -1)
        weights = weights[(None,) * (3 - weights.ndim)]
        total, rows = 0.0, 0
        along = -2 if weights.shape[-2] > weights.shape[1] else 1
        per_chunk = max(ENTROPY_CHUNK * weights.shape[along] // weights.numel(), 1)
        for chunk in weights.split(per_chunk, along):
            total += torch.special.entr(chunk).sum(dtype=torch.float64).item()
            rows += int(chunk.any(-1).sum())
        if rows:
            yield name, total / rows


def _attentions(node: Node[StepOp]) -> dict[str, Spec]:
    return {n: spec for n, spec in node.op.signature.results.items() if spec.softmax is not None}


def _elements(node: Node[StepOp], spec: Spec, shapes: Shapes) -> int:
    return math.prod(filter(None, shapes.axes(node).lengths(spec.axes)))


def _attention(node: Node[StepOp], name: str, weights: Tensor, tensors: Tensors) -> View:
    spec = node.op.signature.results[name]
    view = _grid(node, name, spec.axes.split()[1:], weights)
    for key, index in node.op.signature.held_by("structure").items():
        # Weights over slots, whose keys are positions along the queries' own axis.
        if index.axes.split()[1:] == spec.axes.split()[-2:] and index.into in index.axes.split():
            names = [axis.name for axis in view.axes[:3]]
            grid = weights[(None,) * (4 - weights.ndim)]
            return _windows(_sampled(view.title, names, grid), tensors[key][0])
    return view


def _grid(node: Node[StepOp], name: str, terms: Sequence[str], weights: Tensor) -> View:
    """Heads come first, and two axes of one name make the maps."""
    sizes = {axis: size for size, axis in node.op.declaration.sizes.items()}
    order = sorted(
        range(len(terms)), key=lambda d: (terms.count(terms[d]), sizes.get(terms[d]) != "heads")
    )
    names = ["", ""][len(terms) - 2 :] + [sizes.get(terms[dim], terms[dim]) for dim in order]
    grid = weights.permute(order)[(None,) * (4 - len(terms))]
    return _sampled(node.op.signature.results[name].title or name, names, grid)


def _sampled(title: str, names: Sequence[str], grid: Tensor) -> View:
    """Every k-th position, which costs the same at any size and shows only true values."""
    limits = (MAX_PANELS // 4, MAX_PANELS, MAX_PIXELS, MAX_PIXELS)
    axes = [
        Axis(name, length, math.ceil(length / most))
        for name, length, most in zip(names, grid.shape, limits, strict=False)
    ]
    every: Any = tuple(slice(None, None, axis.step) for axis in axes)
    return View(title, axes, grid[every])


def _windows(view: View, key_index: Tensor) -> View:
    """Slots may come in any order, so each is placed at its key's offset from the atom."""
    atoms = view.axes[2]
    own = torch.arange(0, atoms.length, atoms.step, device=key_index.device)
    offset = (key_index[:: atoms.step].long() - own[:, None]) * view.values[0].any(0)
    reach = int(offset.abs().max())
    width = math.ceil((2 * reach + 1) / (MAX_PIXELS + 1))
    column = ((offset + reach) // width).expand_as(view.values)
    windows = view.values.new_zeros(*view.values.shape[:-1], 2 * reach // width + 1)
    offsets = Axis("key offset", 2 * reach + 1, width, -reach)
    return View(view.title, [*view.axes, offsets], windows.scatter_add_(-1, column, view.values))


def _among_few_residues(run: Run, node: Node[StepOp], name: str, tensors: Tensors) -> View:
    """Weights over three axes of residues are too many, so the op runs again on a few.

    If a logit depends only on its three residues, this is the true attention, renormalised.
    """
    spec, inputs = node.op.signature.results[name], node.op.signature.inputs
    terms, shared = spec.axes.split()[1:], (spec.mean_over or 0) - 1
    (length,) = run.shapes.axes(node).shape(residues := terms.pop(shared))
    step = math.ceil(length / SAMPLED_RESIDUES)
    cuts = {"B": slice(1), residues: slice(None, None, step)}
    few = {
        key: x[tuple(cuts.get(term, slice(None)) for term in inputs[key].axes.split())]
        for key, x in tensors.items()
    }
    weights = run.call(node.op, few, node.options, [name])[name][0]
    rows = weights.any((spec.softmax or 0) - 1, keepdim=True).sum(shared).clamp(min=1)
    view = _grid(node, name, terms, weights.sum(shared) / rows)
    return view._replace(axes=[*view.axes[:2], *[Axis(view.axes[2].name, length, step)] * 2])
