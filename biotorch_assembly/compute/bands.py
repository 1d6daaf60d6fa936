"""Attention in which each query's slots are consecutive keys, one further on than the last's."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from biotorch_assembly.compute.in_place import add_to_product
from biotorch_assembly.compute.masking import any_kept, keeps_all, logit_penalty
from biotorch_assembly.compute.products import product

BLOCK_QUERIES = 32


def band_start(index: Tensor, used: Tensor, keys: int) -> int | None:
    """The `start` for which `index[b,p,k] = start + p + k` at every used slot, if there is one."""
    _, queries, slots = index.shape
    # At the ends of a chain, unused slots often hold a filler.
    start = int(index[0, queries // 2, slots // 2]) - queries // 2 - slots // 2
    if not -queries - slots < start < keys:
        return None
    band = torch.arange(start, start + queries + slots - 1, device=index.device).unfold(0, slots, 1)
    return None if any_kept((index != band) & used, 0, 1, 2) else start


def stretch(x: Tensor, start: int, length: int) -> Tensor:
    """`x[:, start : start + length]`, with zeros where that reaches outside `x`."""
    before = min(max(-start, 0), length)
    inside = x[:, max(start, 0) : max(start + length, 0)]
    after = length - before - inside.shape[1]
    return pad(inside, [0, 0] * (x.ndim - 2) + [before, after]) if before or after else inside


def band_attention(
    q: Tensor, keys: Tensor, values: Tensor, start: int, allowed: Tensor, keep_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """As `slots.slot_attention` with `index[b,p,k] = start + p + k`, but nothing is gathered.

    A block of queries attends over all the keys that it spans. Its slots are the diagonals.
    """
    _, queries, slots = allowed.shape
    block = min(BLOCK_QUERIES, queries)
    padded, span = queries + -queries % block, block + slots - 1

    def blocked(x: Tensor) -> Tensor:
        return stretch(x, 0, padded).unflatten(1, (-1, block))

    def spans(table: Tensor) -> list[Tensor]:
        heads = stretch(table, start, padded + slots - 1).unbind(2)
        return [head.unfold(1, span, block) for head in heads]  # Each [B,blocks,D,span]

    occupied = any_kept(allowed, -1)[..., None]
    is_full = keeps_all(occupied)
    # A row of -inf would give NaN, so a query without slots has them all, and is zeroed below.
    rows = pad(allowed if is_full else allowed | ~occupied, (0, 0, 0, padded - queries), value=True)
    # Rows that are one too long, read at the right length, each start one further on.
    skewed = pad(blocked(rows), (0, block)).flatten(2)[..., : block * span]
    penalty = logit_penalty(skewed.unflatten(2, (block, span)), q.dtype)

    mixes, weights = [], []
    for query, key, value in zip(blocked(q).unbind(3), spans(keys), spans(values), strict=True):
        by_key = add_to_product(product(query, key), penalty).softmax(-1)
        mixes.append(product(by_key, value.mT))
        if keep_weights:
            weights.append(by_key.flatten(2).unfold(2, slots, span + 1))

    mixed = torch.stack(mixes, 3).flatten(1, 2)[:, :queries]
    mixed = mixed if is_full else mixed * occupied[..., None]
    if not keep_weights:
        return mixed, None
    by_slot = torch.stack(weights, 1).flatten(2, 3)[:, :, :queries]
    return mixed, by_slot if is_full else by_slot * occupied[:, None]
