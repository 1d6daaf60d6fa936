"""The steps of attention between residues that all sequences of an MSA [B,S,L,C] share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.products import LastProduct, product
from biotorch_assembly.compute.tiling import tiled

# Each tile reads or writes all of the [H,L,L] attention, which enough sequences must pay for.
MIN_TILE_SEQUENCES = 16


def column_logits(x: Normalised, query: Tensor, *, k: Tensor) -> Tensor:
    """`query[i,h] · (x[s,i]·k[:,h])` as [B,H,S,L]."""

    def define(x: Normalised, probe: Tensor) -> Tensor:
        columns = x.compute().transpose(1, 2).flatten(0, 1)
        return product(probe.flatten(0, 1), columns.mT).unflatten(0, probe.shape[:2]).movedim(1, 3)

    # k moves to the query, which saves projecting every sequence.
    probe = torch.einsum("bihd,chd->bihc", query, k).contiguous()
    return _by_sequences("bI -> b.sI", define, k, x, probe)


def tied_logits(x: Normalised, r: Tensor, *, q: Linear, k: Linear) -> Tensor:
    """`Σ_s r[h,s,i] · q(x[s,i])·k(x[s,j])` as [B,H,L,L]."""

    def define(x: Normalised, r: Tensor, q: Linear, k: Linear) -> LastProduct:
        y = x.compute()
        # As [B,H,L,S,D], the sum over sequences and channels is one product.
        queries, keys = (layer.by_head(y).transpose(1, 3).contiguous() for layer in (q, k))
        return LastProduct((queries * r.mT[..., None]).flatten(3), keys.flatten(3).mT)

    return _by_sequences("b.sI -> b.II", define, q.weight, x, r, q, k)


def tied_update(x: Normalised, weights: Tensor, *, v: Linear, gate: Linear, out: Linear) -> Tensor:
    """`out(sigmoid(gate(x[s,i])) · Σ_j weights[h,i,j]·v(x[s,j]))`, zero at padding."""

    def define(x: Normalised, weights: Tensor, v: Linear, gate: Linear, out: Linear) -> LastProduct:
        y = x.compute()
        mixed = product(weights, v.by_head(y).transpose(1, 3).flatten(3))
        mixed = mixed.unflatten(3, (y.shape[1], -1)).transpose(1, 3)
        return out.last(gate.gating(y, mixed).flatten(3), x.real)

    return _by_sequences("b.II -> bsI", define, v.weight, x, weights, v, gate, out)


def _by_sequences(
    pattern: str, function: Callable[..., Any], weight: Tensor, x: Normalised, *others: Any
) -> Tensor:
    channels, heads, head_dim = weight.shape
    width = x.real.shape[2] * max(channels, 2 * heads * head_dim)
    return tiled(
        f"bsI, {pattern}",
        function,
        *(x, *others),
        width=width,
        at_least=MIN_TILE_SEQUENCES,
        within={"bsI": x.real},
    )[0]
