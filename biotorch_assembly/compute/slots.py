"""Products between queries and the keys that their slots point at."""

import torch
from torch import Tensor
from torch.nn import functional

BLOCK_QUERIES = 32
# A dense product does this many multiply-adds in the time that a gathered one takes for one.
DENSE_ADVANTAGE = 8


class Slots:
    """The K key rows `index[p, :]` of each of P queries, in any order and with repeats.

    Where neighbouring queries look at neighbouring keys, each block of them takes one dense product
    with the span of keys it touches, and the slots are picked out of that. Scattered slots gather
    their keys. Either way memory is bounded by a multiple of P·K.
    """

    def __init__(self, index: Tensor, key_count: int) -> None:
        self.queries, slots = index.shape
        padding = index[-1:].expand(-self.queries % BLOCK_QUERIES, slots)
        blocks = torch.cat([index, padding]).unflatten(0, (-1, BLOCK_QUERIES))
        first, last = blocks.amin((1, 2)), blocks.amax((1, 2))
        span = int((last - first).max()) + 1
        self.columns: Tensor | None = None
        if span <= DENSE_ADVANTAGE * slots:
            self.rows = (first[:, None] + torch.arange(span, device=index.device)).clamp_(
                max=key_count - 1
            )
            self.columns = blocks.sub_(first[:, None, None])
        else:
            self.rows = index

    def dot(self, queries: Tensor, keys: Tensor) -> Tensor:
        """`queries[h, p] · keys[h, index[p, k]]`, as [H, P, K]."""
        if self.columns is None:
            return torch.stack(
                [
                    (self._take(key[None])[0] * query[:, None]).sum(-1)
                    for query, key in zip(queries, keys, strict=True)
                ]
            )
        dense = self._blocked(queries) @ self._take(keys).mT
        return self._unblocked(dense.gather(-1, self.columns.expand(len(keys), -1, -1, -1)))

    def mix(self, weights: Tensor, values: Tensor) -> Tensor:
        """`Σ_k weights[h, p, k] · values[h, index[p, k]]`, as [H, P, D]."""
        if self.columns is None:
            return torch.stack(
                [
                    (weight[:, None] @ self._take(value[None])[0])[:, 0]
                    for weight, value in zip(weights, values, strict=True)
                ]
            )
        weights = self._blocked(weights)
        dense = weights.new_zeros(*weights.shape[:-1], self.rows.shape[1])
        dense.scatter_add_(-1, self.columns.expand_as(weights), weights)
        return self._unblocked(dense @ self._take(values))

    def _take(self, table: Tensor) -> Tensor:
        heads, length, _ = table.shape
        head_starts = torch.arange(heads, device=table.device)[:, None, None] * length
        return functional.embedding(self.rows + head_starts, table.flatten(0, 1))

    def _blocked(self, x: Tensor) -> Tensor:
        if padding := -self.queries % BLOCK_QUERIES:
            x = functional.pad(x, (0, 0, 0, padding))
        return x.unflatten(1, (-1, BLOCK_QUERIES))

    def _unblocked(self, x: Tensor) -> Tensor:
        return x.flatten(1, 2)[:, : self.queries]
