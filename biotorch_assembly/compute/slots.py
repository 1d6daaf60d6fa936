"""Attention of queries over the keys that their slots point at."""

import torch
from torch import Tensor
from torch.nn import functional

from biotorch_assembly.compute.in_place import add_over, multiply_over
from biotorch_assembly.compute.masking import any_kept, keeps_all, masked_softmax
from biotorch_assembly.compute.products import product

BLOCK_QUERIES = 32
# A dense product does this many multiply-adds in the time that a gathered one takes for one.
DENSE_ADVANTAGE = 8


def slot_attention(
    q: Tensor, keys: Tensor, values: Tensor, index: Tensor, allowed: Tensor, keep_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """`mixed` [B,P,H,D] and, if kept, `weights` [B,H,P,K], for P queries with K slots each.

        weights[h,p] = softmax over allowed k of q[p,h] · keys[index[p,k], h]
        mixed[p,h]   = Σ_k weights[h,p,k] · values[index[p,k], h]

    Slots may be in any order and repeat. Memory is bounded by a multiple of P·K.
    """
    batch, length = keys.shape[:2]
    index = index + torch.arange(batch, device=q.device)[:, None, None] * length
    q, keys, values, index, allowed = (x.flatten(0, 1) for x in (q, keys, values, index, allowed))
    mixed, weights = _over_rows(q.transpose(0, 1), keys, values, index, allowed, keep_weights)
    if weights is not None:
        weights = weights.unflatten(1, (batch, -1)).transpose(0, 1)
    return mixed.transpose(0, 1).unflatten(0, (batch, -1)), weights


def keys_in_slots(index: Tensor, kept: Tensor, own: Tensor, keys: int) -> Tensor:
    """In order and each once: the queries' `own` keys, and those that their kept slots name."""
    index = torch.where(kept, index.clamp(0, keys - 1), own)
    first, last = int(min(index.min(), own.min())), int(max(index.max(), own.max()))
    if last - first < DENSE_ADVANTAGE * sum(index.shape[1:]):
        return torch.arange(first, last + 1, device=index.device)
    return torch.cat([index.flatten(), own.flatten()]).unique()


def _over_rows(
    q: Tensor, keys: Tensor, values: Tensor, index: Tensor, allowed: Tensor, keep_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """Without a batch axis, and with heads first in `q` and the results."""
    queries, slots = index.shape
    block = min(BLOCK_QUERIES, queries)
    padding = -queries % block
    blocks = torch.cat([index, index[-1:].expand(padding, slots)]) if padding else index
    blocks = blocks.unflatten(0, (-1, block))
    first, last = blocks.amin((1, 2)), blocks.amax((1, 2))
    span = int((last - first).max()) + 1
    if span > DENSE_ADVANTAGE * slots:
        return _gathered(q, keys, values, index, allowed)

    # Neighbouring queries look at neighbouring keys: each block attends over all that it spans.
    def blocked(x: Tensor) -> Tensor:
        return (functional.pad(x, (0, 0, 0, padding)) if padding else x).unflatten(-2, (-1, block))

    rows = (first[:, None] + torch.arange(span, device=q.device)).clamp_(max=len(keys) - 1)
    columns = blocks.sub_(first[:, None, None])
    mixed, weights = _dense(
        blocked(q), _take(keys, rows), _take(values, rows), columns, blocked(allowed), keep_weights
    )
    mixed = mixed.flatten(1, 2)[:, :queries]
    return mixed, None if weights is None else weights.flatten(1, 2)[:, :queries]


def _dense(
    q: Tensor, keys: Tensor, values: Tensor, columns: Tensor, allowed: Tensor, keep_weights: bool
) -> tuple[Tensor, Tensor | None]:
    # A key in n slots weighs n times as much, so log n goes into its logit: -inf for none.
    present = allowed.view(torch.uint8).to(q.dtype)
    count = q.new_zeros(*columns.shape[:-1], keys.shape[-2]).scatter_add_(-1, columns, present)
    occupied = any_kept(allowed, -1)[..., None]
    is_full = keeps_all(occupied)
    if not is_full:
        count.add_(~occupied)  # A row of -inf would give NaN. It is zeroed below.
    by_key = add_over(product(q, keys.mT), _log_of_counts(count)).softmax(-1)
    mixed, weights = product(by_key, values), None
    if keep_weights:
        share = present.div_(count.gather(-1, columns).clamp_(min=1))
        weights = multiply_over(by_key.gather(-1, columns.expand(len(q), -1, -1, -1)), share)
    return mixed if is_full else mixed * occupied, weights


def _log_of_counts(count: Tensor) -> Tensor:
    """`count.log()`, which for zeros would take the CPU's slow path."""
    return count.clamp(min=1).log_().sub_(count.clamp(max=1).reciprocal_().sub_(1))


def _gathered(
    q: Tensor, keys: Tensor, values: Tensor, index: Tensor, allowed: Tensor
) -> tuple[Tensor, Tensor]:
    """Head by head, so that only one head's gathered keys exist at a time."""
    mixed, weights = [], []
    for query, key, value in zip(q, keys.unbind(1), values.unbind(1), strict=True):
        logits = (functional.embedding(index, key) * query[:, None]).sum(-1)
        weights.append(masked_softmax(logits, allowed, dim=-1))
        mixed.append((weights[-1][:, None] @ functional.embedding(index, value))[:, 0])
    return torch.stack(mixed), torch.stack(weights)


def _take(table: Tensor, rows: Tensor) -> Tensor:
    heads = table.shape[1]
    head = torch.arange(heads, device=table.device)[:, None, None]
    return functional.embedding(rows * heads + head, table.flatten(0, 1))
