"""Attention of each position over the positions that its slots point at."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from biotorch_assembly.compute.masking import (
    any_kept,
    is_readable,
    keeps_all,
    logit_penalty,
    masked_softmax,
    zero_over,
)
from biotorch_assembly.compute.modes import is_plain, is_tracked
from biotorch_assembly.compute.products import add_to_product, product
from biotorch_assembly.compute.tiles import Box, cut
from biotorch_assembly.compute.tiling import Stages, tiled

BLOCK_QUERIES = 32
# A dense product does this many multiply-adds in the time that a gathered one takes for one.
DENSE_ADVANTAGE = 8


def slot_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    index: Tensor,
    mask: Tensor,
    valid: Tensor,
    radius: int,
    keep_weights: bool,
    on_path: bool,
) -> tuple[Tensor, ...]:
    """`mixed` [B,A,H,D] and, if kept, `weights` [B,H,A,K], from finite q, k and v [B,A,H,D].

        weights[h,a] = softmax over allowed slots of q[a,h] · k[index[a,slot],h]
        mixed[a,h]   = Σ_slot weights[h,a,slot] · v[index[a,slot],h]

    A slot is allowed if `mask` keeps it, its index is in range and within `radius` (unless that is
    negative), and both positions are `valid`. Slots may be in any order and repeat. With
    `on_path`, the gradient of `mixed` passes through the returned weights, which takes longer.
    """
    _, length, heads, head_dim = q.shape
    index, slots = index.long(), index.shape[2]
    reach = length if radius < 0 else min(radius, length)
    own = torch.arange(length, device=q.device)[:, None]
    allowed = mask & valid[..., None]
    may_read = is_readable(index) and not is_plain(q, k, v, allowed)
    start = _band_start(index, allowed) if may_read else None
    if start is None:
        nearest = index.clamp((own - reach).clamp(min=0), (own + reach).clamp(max=length - 1))
        allowed = allowed & (nearest == index) & valid.gather(1, nearest.flatten(1)).view_as(index)
        # A slot that is not allowed points at its own position, so that it cannot widen a span.
        index = torch.where(allowed, nearest, own)
    else:
        allowed &= torch.arange(start, start + slots, device=q.device).abs() <= reach
        allowed &= _stretch(valid, start, length + slots - 1).unfold(1, slots, 1)
    is_staged = keep_weights and on_path and (is_plain(q, k, v) or is_tracked(q, k, v))

    def define(*tile: Tensor) -> Stages | list[Tensor]:
        q, index, allowed, queries, k, v, keys = tile
        first = int(keys[0]) if may_read else 0
        if start is not None:
            route = _band(start + int(queries[0]) - first, allowed, q)
        else:
            index = index + torch.arange(len(q), device=q.device)[:, None, None] * len(keys) - first
            route = (may_read and _near(index, allowed, q)) or _gathered(index, allowed)

        def weigh() -> Tensor:
            each = map(route.weigh, q.unbind(2), k.unbind(2), strict=True)
            return torch.stack([route.by_slot(weights) for weights in each], 1)

        def mix(weights: Tensor) -> Tensor:
            each = zip((weights * allowed[:, None]).unbind(1), v.unbind(2), strict=True)
            return torch.stack([route.mix(route.by_key(w), values) for w, values in each], 2)

        if is_staged:
            return Stages(weigh, mix)
        mixes, kept = [], []
        for queries, keys, values in zip(q.unbind(2), k.unbind(2), v.unbind(2), strict=True):
            weights = route.weigh(queries, keys)
            mixes.append(route.mix(weights, values))
            if keep_weights:
                kept.append(route.by_slot(weights))
        mixed = zero_over(torch.stack(mixes, 2), any_kept(allowed, -1))
        return [mixed, torch.stack(kept, 1)] if keep_weights else [mixed]

    def keys_read(box: Box) -> Box:
        read = torch.where(cut(allowed, "ba", box), cut(index, "ba", box), cut(own, "a", box))
        return {"k": range(int(read.min()), int(read.max()) + 1)}

    return tiled(
        "ba, ba, ba, a, bk, bk, k -> ba, b.a",
        define,
        *(q, index, allowed, own, k, v, own),
        width=heads * (max(slots, 4 * head_dim) if may_read else slots * head_dim),
        within={"ba": valid},
        reads=keys_read if may_read else None,
        staged=is_staged,
    )


class _Route(NamedTuple):
    """One head's attention, with its weights in a form that suits the route."""

    weigh: Callable[[Tensor, Tensor], Tensor]
    mix: Callable[[Tensor, Tensor], Tensor]
    by_slot: Callable[[Tensor], Tensor]
    """The weights as [B,A,K]."""
    by_key: Callable[[Tensor], Tensor]
    """The reverse."""


def _gathered(rows: Tensor, allowed: Tensor) -> _Route:
    """The definition. `rows` counts the keys of all items of the batch together."""

    def weigh(q: Tensor, k: Tensor) -> Tensor:
        logits = (embedding(rows, k.flatten(0, 1)) * q[:, :, None]).sum(-1)
        return masked_softmax(logits, allowed, -1)

    def mix(weights: Tensor, v: Tensor) -> Tensor:
        return (weights[:, :, None] @ embedding(rows, v.flatten(0, 1)))[:, :, 0]

    return _Route(weigh, mix, lambda weights: weights, lambda weights: weights)


def _band_start(index: Tensor, used: Tensor) -> int | None:
    """The `start` for which `index[b,a,k] = start + a + k` at every used slot, if there is one."""
    _, length, slots = index.shape
    # At the ends of a chain, unused slots often hold a filler.
    start = int(index[0, length // 2, slots // 2]) - length // 2 - slots // 2
    if not -length - slots < start < length:
        return None
    band = torch.arange(start, start + length + slots - 1, device=index.device).unfold(0, slots, 1)
    return None if any_kept((index != band) & used, 0, 1, 2) else start


def _band(start: int, allowed: Tensor, like: Tensor) -> _Route:
    """For a sliding window. A block of queries attends over a view of the keys that it spans."""
    _, queries, slots = allowed.shape
    block = min(BLOCK_QUERIES, queries)
    span, occupied = block + slots - 1, any_kept(allowed, -1)[..., None]

    def spans(table: Tensor) -> Tensor:
        return _stretch(table, start, queries + -queries % block + slots - 1).unfold(1, span, block)

    def by_key(x: Tensor) -> Tensor:
        # Rows that are one too long, read at the right length, each start one further on.
        skewed = pad(_blocked(x), (0, block)).flatten(2)[..., : block * span]
        return skewed.unflatten(2, (block, span))

    def by_slot(weights: Tensor) -> Tensor:
        diagonals = weights.as_strided(
            (*weights.shape[:3], slots), (*weights.stride()[:2], span + 1, 1)
        )
        weights = diagonals.flatten(1, 2)[:, :queries]
        return weights if keeps_all(occupied) else weights * occupied

    def weigh(q: Tensor, k: Tensor) -> Tensor:
        return add_to_product(product(_blocked(q), spans(k)), penalty).softmax(-1)

    def mix(weights: Tensor, v: Tensor) -> Tensor:
        return product(weights, spans(v).mT).flatten(1, 2)[:, :queries]

    # A row of -inf would give NaN, so a query without slots has all keys, and is zeroed later.
    keep = by_key(allowed)
    penalty = logit_penalty(keep | ~any_kept(keep, -1)[..., None], like)
    return _Route(weigh, mix, by_slot, by_key)


def _near(rows: Tensor, allowed: Tensor, like: Tensor) -> _Route | None:
    """If neighbours look at neighbouring keys. Those that a block spans are gathered once."""
    batch, queries, slots = rows.shape

    def blocked(x: Tensor) -> Tensor:
        return _blocked(x.flatten(0, 1)[None])[0]

    def unblocked(x: Tensor) -> Tensor:
        return x.flatten(0, 1)[: batch * queries].unflatten(0, (batch, queries))

    # Counted from the end, the padding of the last block repeats the last query's slots.
    blocks = blocked(rows - rows[-1, -1]) + rows[-1, -1]
    first = blocks.amin((1, 2), keepdim=True)
    columns = blocks - first
    if (span := int(columns.max()) + 1) > DENSE_ADVANTAGE * slots:
        return None

    def spans(table: Tensor) -> Tensor:
        table = table.flatten(0, 1)
        return embedding((first[:, 0] + torch.arange(span)).clamp(max=len(table) - 1), table)

    def by_key(x: Tensor) -> Tensor:
        return x.new_zeros(*columns.shape[:2], span).scatter_add(-1, columns, blocked(x))

    def by_slot(weights: Tensor) -> Tensor:
        return unblocked(weights.gather(-1, columns) * share)

    def weigh(q: Tensor, k: Tensor) -> Tensor:
        return add_to_product(product(blocked(q), spans(k).mT), penalty).softmax(-1)

    def mix(weights: Tensor, v: Tensor) -> Tensor:
        return unblocked(product(weights, spans(v)))

    # A key in n slots weighs n times as much, so log n goes into its logit.
    count = by_key(allowed.to(like.dtype))
    keep, count = count > 0, count.clamp(min=1)
    penalty = count.log() + logit_penalty(keep | ~any_kept(keep, -1)[..., None], like)
    share = blocked(allowed) / count.gather(-1, columns)
    return _Route(weigh, mix, by_slot, by_key)


def _blocked(x: Tensor) -> Tensor:
    """[B,A,...] as [B,blocks,queries,...], filled up with zeros."""
    block = min(BLOCK_QUERIES, x.shape[1])
    return _stretch(x, 0, x.shape[1] + -x.shape[1] % block).unflatten(1, (-1, block))


def _stretch(x: Tensor, start: int, length: int) -> Tensor:
    """`x[:, start : start + length]`, with zeros where that reaches outside `x`."""
    before = min(max(-start, 0), length)
    inside = x[:, max(start, 0) : max(start + length, 0)]
    after = length - before - inside.shape[1]
    return pad(inside, [0, 0] * (x.ndim - 2) + [before, after]) if before or after else inside
