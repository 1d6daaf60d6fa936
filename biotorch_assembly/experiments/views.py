"""Small samples of attention and updates, taken during a run for its report."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from biotorch_assembly.assembly.run.program import Call
from biotorch_assembly.ops.declare.signature import Tensors

MAX_PIXELS = 128
MAX_PANELS = 32
MAX_VIEWED_STEPS = 16
# These ops take the same route with and without their extras, so asking changes no bit.
FREE_EXTRAS = ("sequence_weighted_msa_attention", "atom_attention_layer")
MAX_EXTRA_ELEMENTS = 1 << 25
MAX_RECOMPUTED_ELEMENTS = 1 << 21
TRIANGLE_RESIDUES = 32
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


NO_AXIS = Axis("", 1)


def last_rounds(calls: Sequence[Call]) -> list[Call]:
    return list({call.step.key: call for call in calls}.values())


def viewed_calls(calls: Sequence[Call]) -> set[Call]:
    """Of very many steps, those at either end."""
    last = last_rounds(calls)
    return {*last[: MAX_VIEWED_STEPS // 2], *last[-MAX_VIEWED_STEPS // 2 :]}


def free_extras(call: Call) -> list[str]:
    return [
        name
        for name in call.signature.extras
        if call.op.name in FREE_EXTRAS and call.results[name].elements <= MAX_EXTRA_ELEMENTS
    ]


def views_of(call: Call, tensors: Tensors, results: Tensors) -> Iterator[tuple[str, View]]:
    for name, spec in call.signature.results.items():
        if name in results and (view := _view(name, spec.axes, results[name], tensors)):
            yield name, view
    if call.op.name == "triangle_attention":
        yield "attention", _triangle_attention(call, tensors)


def entropies_of(call: Call, tensors: Tensors, results: Tensors) -> Iterator[tuple[str, float]]:
    """The mean entropy, in nats, of each attention's rows that attend to anything."""
    missing = [
        name
        for name, spec in call.signature.extras.items()
        if name not in results
        and (name, spec.axes) in SOFTMAX_DIMS
        and call.results[name].elements <= MAX_RECOMPUTED_ELEMENTS
    ]
    if missing:  # A second call, since the extras' route may give other bits.
        results = call.apply(tensors, missing)
    for name, spec in call.signature.results.items():
        dim = SOFTMAX_DIMS.get((name, spec.axes))
        if dim is None or name not in results:
            continue
        weights = results[name].movedim(dim, -1)
        total, rows = 0.0, 0
        along = -2 if weights.shape[-2] > weights.shape[1] else 1
        per_chunk = max(ENTROPY_CHUNK * weights.shape[along] // weights.numel(), 1)
        for chunk in weights.split(per_chunk, along):
            total += torch.special.entr(chunk).sum(dtype=torch.float64).item()
            rows += int(chunk.any(-1).sum())
        if rows:
            yield name, total / rows


SOFTMAX_DIMS = {
    ("weights", "B N N H T"): 4,
    ("weights", "B T N N"): 1,
    ("sequence_weights", "B S L H"): 1,
    ("attention", "B L L H"): 2,
    ("attention", "B H A K"): 3,
    ("attention", "B N N H N"): 4,
}
PAIR = ("residues", "residues")
# For each result: its title, the view's axes, and how one item of the batch becomes those.
GRIDS: dict[tuple[str, str], tuple[str, Sequence[str], Callable[[Tensor], Tensor]]] = {
    ("weights", "B N N H T"): (
        "Template attention",
        ("heads", "templates", *PAIR),
        lambda x: x.permute(2, 3, 0, 1),
    ),
    ("weights", "B T N N"): ("Template shares", ("", "templates", *PAIR), lambda x: x[None]),
    ("sequence_weights", "B S L H"): (
        "MSA sequence weights",
        ("", "heads", "sequences", "residues"),
        lambda x: x.movedim(2, 0)[None],
    ),
    ("attention", "B L L H"): (
        "MSA row attention",
        ("", "heads", *PAIR),
        lambda x: x.movedim(2, 0)[None],
    ),
}


def _view(name: str, axes: str, tensor: Tensor, tensors: Tensors) -> View | None:
    if (name, axes) in GRIDS:
        title, axis_names, arrange = GRIDS[name, axes]
        return _sampled(title, axis_names, arrange(tensor[0]))
    if (name, axes) == ("attention", "B H A K") and "key_index" in tensors:
        return _atom_windows(tensor[0], tensors["key_index"][0])
    if name == "update" and axes.split()[:-1] == ["B", "N", "N"]:
        view = _sampled("Pair update, RMS over channels", ("", "", *PAIR), tensor[:1, None])
        size = torch.linalg.vector_norm(view.values, dim=-1) / math.sqrt(tensor.shape[-1])
        return view._replace(values=size)
    return None


def _sampled(title: str, names: Sequence[str], grid: Tensor) -> View:
    """Every k-th position, which costs the same at any size and shows only true values."""
    limits = (MAX_PANELS // 4, MAX_PANELS, MAX_PIXELS, MAX_PIXELS)
    axes = [
        Axis(name, length, math.ceil(length / most))
        for name, length, most in zip(names, grid.shape, limits, strict=False)
    ]
    every: Any = tuple(slice(None, None, axis.step) for axis in axes)
    return View(title, axes, grid[every])


def _atom_windows(attention: Tensor, key_index: Tensor) -> View:
    """Slots may come in any order, so each is placed at its key's offset from the atom."""
    view = _sampled("Atom windows", ("", "heads", "atoms"), attention[None])
    atoms = view.axes[2]
    own = torch.arange(0, atoms.length, atoms.step, device=key_index.device)
    offset = (key_index[:: atoms.step].long() - own[:, None]) * view.values[0].any(0)
    reach = int(offset.abs().max())
    width = math.ceil((2 * reach + 1) / (MAX_PIXELS + 1))
    column = ((offset + reach) // width).expand_as(view.values)
    windows = view.values.new_zeros(*view.values.shape[:-1], 2 * reach // width + 1)
    offsets = Axis("key offset", 2 * reach + 1, width, -reach)
    return View(view.title, [*view.axes, offsets], windows.scatter_add_(-1, column, view.values))


def _triangle_attention(call: Call, tensors: Tensors) -> View:
    """All of it has N³ entries and takes another route, so the op runs again on a few residues.

    A logit depends only on its three residues: this is the true attention, renormalised over them.
    """
    length = tensors["pair"].shape[1]
    step = math.ceil(length / TRIANGLE_RESIDUES)
    few = {name: tensors[name][:1, ::step, ::step] for name in ("pair", "pair_mask")}
    attention = call.apply({**tensors, **few}, ["attention"])["attention"][0]
    shared = 0 if call.options["node"] == "starting" else 1
    rows = attention.any(-1).sum(shared).clamp(min=1)
    mean = (attention.sum(shared) / rows[..., None]).movedim(1, 0)
    title = "Triangle attention among the residues shown, mean over the shared one"
    residues = Axis("residues", length, step)
    return View(title, [NO_AXIS, Axis("heads", len(mean)), residues, residues], mean[None])
