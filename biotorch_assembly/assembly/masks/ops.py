"""The formula of each mask source.

`like` is all True, in the shape and on the device of the mask. A result broadcasts to it.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.assembly.config import sources
from biotorch_assembly.assembly.draws import generator
from biotorch_assembly.assembly.graph.nodes import GraphOp
from biotorch_assembly.assembly.untraced import untraced
from biotorch_assembly.compute.masking import real_entries, zero_excluded, zero_over
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.axes import length_of

Term = tuple[str, Mapping[str, int | tuple[str, int]]]
"""An axis term, and for each name in it a length, or the tensor and dimension that have it."""


def _all_true(run: Any, terms: Sequence[Term], **tensors: Tensor) -> Tensor:
    def length(size: int | tuple[str, int]) -> int:
        return size if isinstance(size, int) else tensors[size[0]].shape[size[1]]

    shape = [length_of(term, {n: length(s) for n, s in sizes.items()}) for term, sizes in terms]
    return torch.ones((), dtype=torch.bool, device=run.device).expand(shape)


def _spread(tensor: Tensor, dims: Sequence[int], rank: int) -> Tensor:
    """A tensor that has the axes `dims` of the mask, made to broadcast over the others."""
    return tensor[tuple(slice(None) if dim in dims else None for dim in range(rank))]


def _count(like: Tensor, dim: int) -> Tensor:
    """0, 1, 2, ... along one axis."""
    return _spread(torch.arange(like.shape[dim], device=like.device), [dim % like.ndim], like.ndim)


def _band(like: Tensor, min: int, max: int | None, of: Tensor | None = None) -> Tensor:
    number = _count(like, -1) if of is None else of.long()
    separation = (number - number.mT).abs()
    return separation.clamp(min, max) == separation


def _chosen(like: Tensor, indices: list[int]) -> Tensor:
    return torch.isin(_count(like, 1), torch.tensor(indices, dtype=torch.long, device=like.device))


@untraced(lambda like, *_: torch.empty_like(like, memory_format=torch.contiguous_format))
def _bernoulli(like: Tensor, keep: float, seed: str, name: str, call: Tensor | None) -> Tensor:
    seeded = generator(int(seed), f"{name}/{int(call)}" if call else name)
    uniform = torch.rand(like.shape, generator=seeded, dtype=torch.float32, device="cpu")
    return (uniform < keep).to(like.device)


def _draw(
    run: Any, like: Tensor, keep: float, name: str, dims: Sequence[int], dropout: bool
) -> Tensor:
    like = like[tuple(slice(None if dim in dims else 1) for dim in range(like.ndim))]
    return _bernoulli(like, keep, str(run.seed), name, run.dropout_call if dropout else None)


def _window(like: Tensor, radius: int, is_mask: bool) -> Tensor:
    _, atoms, slots = like.shape
    line = torch.arange(-radius, atoms + radius, device=like.device)
    return ((line >= 0) & (line < atoms) if is_mask else line).unfold(0, slots, 1)


def _window_within(
    like: Tensor, radius: int, names: Sequence[str], mask: Tensor, index: Tensor | None = None
) -> Tensor:
    batch, atoms, slots = like.shape
    fits = mask.shape[-1] % 2 == 1 if index is None else index.shape == mask.shape
    if not fits or mask.shape[:-1] != (batch, atoms):
        rule = "with an odd K, as a window has" if index is None else f"like {names[1]}"
        raise AssemblyError(f"{names[0]} {list(mask.shape)} must be [{batch}, {atoms}, K], {rule}.")
    if index is None:
        offset = _count(mask, -1) - mask.shape[-1] // 2
    else:
        offset = index.long() - _count(like, 1)
    # Keys outside the window go to a spare slot at either end.
    slot = (offset + radius + 1).clamp(0, slots + 1)

    def holds(marked: Tensor) -> Tensor:
        return mask.new_zeros(batch, atoms, slots + 2).scatter(2, slot * marked, True)

    return _window(like, radius, is_mask=True) & (holds(mask) | ~holds(~mask))[..., 1:-1]


def _msa_columns(like: Tensor, of: Tensor) -> Tensor:
    real = of.any(1)
    return real[:, :, None] & real[:, None]


def _clear(tensor: Tensor, keep: Tensor, overwrite: bool = False) -> Tensor:
    return (zero_over if overwrite else zero_excluded)(tensor, keep.expand(tensor.shape[:-1]))


FORMULAS: dict[type[sources.Source], GraphOp] = {
    sources.Outer: GraphOp(lambda like, of: of & of.mT),
    sources.SameChain: GraphOp(lambda like, of: of.long() == of.long().mT),
    sources.Band: GraphOp(_band),
    sources.First: GraphOp(lambda like, count: _count(like, 1) < count),
    sources.Chosen: GraphOp(_chosen),
    sources.MsaColumns: GraphOp(_msa_columns),
}
"""Their options are the source's fields."""
ALL_TRUE = GraphOp(_all_true, takes_run=True)
SPREAD = GraphOp(_spread)
EXPAND = GraphOp(lambda mask, like: mask.expand(like.shape))
DRAW = GraphOp(_draw, takes_run=True)
WINDOW = GraphOp(_window)
WINDOW_WITHIN = GraphOp(_window_within)
AND = GraphOp(lambda **masks: reduce(torch.logical_and, masks.values()))
OR = GraphOp(lambda **masks: reduce(torch.logical_or, masks.values()))
ANY_REAL = GraphOp(OR.function, takes_some=True)
NOT = GraphOp(lambda mask: ~mask)
REAL = GraphOp(lambda mask, real: real(mask))
REAL_COLUMNS = GraphOp(lambda like, pair_mask: real_entries(like[..., None], None, pair_mask))
CLEAR = GraphOp(_clear, alike=("tensor",))
