import math
from itertools import product
from types import SimpleNamespace

import torch

from tests.ops.oracles.elementary import (
    affine,
    both,
    grid,
    normalised,
    reads,
    silu,
    softmax,
    unpadded,
    weighted_sum,
)

__all__ = ["outer_product_mean", "transition", "triangle_attention", "triangle_multiplication"]


def real_residues(mask):
    """A residue is padding if its whole row and its whole column are False."""
    return [i for i in range(len(mask)) if mask[i].any() or mask[:, i].any()]


def items(t, eps):
    """Each batch item's number, mask, real residues and normalised real pairs."""
    for b, mask in enumerate(t.pair_mask):
        real = real_residues(mask)
        x = {
            pair: normalised(t.pair[b, *pair], t.norm_scale, t.norm_bias, eps)
            for pair in product(real, real)
        }
        yield b, mask, real, x


def triangle_multiplication(t, direction="outgoing", bias=True, eps=1e-5):
    def edge(x, side):
        return affine(x, t, f"{side}_gate", bias).sigmoid() * affine(x, t, side, bias)

    update = t.pair.new_zeros(t.pair.shape)
    for b, mask, real, x in items(t, eps):
        left, right = ({pair: edge(x[pair], side) for pair in x if mask[pair]} for side in "ab")
        for i, j in x:
            p = torch.zeros_like(t.out_norm_scale)
            for k in real:
                first, second = ((i, k), (j, k)) if direction == "outgoing" else ((k, i), (k, j))
                if mask[first] and mask[second]:
                    p = p + left[first] * right[second]
            p = normalised(p, t.out_norm_scale, t.out_norm_bias, eps)
            update[b, i, j] = affine(x[i, j], t, "gate", bias).sigmoid() * affine(p, t, "out", bias)
    return {"update": update}


def triangle_attention(t, node="starting", bias=True, eps=1e-5):
    if node == "ending":
        flipped = {"pair": t.pair.transpose(1, 2), "pair_mask": t.pair_mask.transpose(1, 2)}
        results = triangle_attention(SimpleNamespace(**vars(t) | flipped), "starting", bias, eps)
        return {name: result.transpose(1, 2) for name, result in results.items()}
    _, heads, head_dim = t.w_q.shape
    update = t.pair.new_zeros(t.pair.shape)
    attention = t.pair.new_zeros(*t.pair_mask.shape, heads, t.pair.shape[1])
    for b, mask, real, x in items(t, eps):
        gated = {pair: [] for pair in x}
        for h in range(heads):
            query, key, value, beta = (
                {pair: x[pair] @ w[:, h] for pair in x} for w in (t.w_q, t.w_k, t.w_v, t.w_bias)
            )
            for i, j in x:
                seen = [k for k in real if mask[i, k]] or real
                q = query[i, j] / math.sqrt(head_dim)
                weight = softmax([q @ key[i, k] + beta[j, k] for k in seen])
                attention[b, i, j, h, seen] = weight
                gate = (x[i, j] @ t.w_gate[:, h] + (t.b_gate[h] if bias else 0)).sigmoid()
                gated[i, j].append(gate * weighted_sum(weight, [value[i, k] for k in seen]))
        for pair in x:
            update[b, *pair] = affine(torch.cat(gated[pair]), t, "out", bias)
    return {"update": update, "attention": attention}


def real_positions(t, track, **_):
    if track == "pair":
        return {"pair": both(unpadded(t.pair_mask))}
    everywhere = torch.ones(getattr(t, track).shape[:-1], dtype=torch.bool)
    real = getattr(t, "msa_mask" if track == "msa" else "residue_mask", everywhere)
    if hasattr(t, "pair_mask"):
        residues = unpadded(t.pair_mask)
        real = real & (residues[:, None] if track == "msa" else residues)
    return {track: real}


@reads(real_positions)
def transition(t, activation="relu", bias=True, eps=1e-5, track="pair"):
    given, real = getattr(t, track), real_positions(t, track)[track]
    update = given.new_zeros(given.shape)
    for position in grid(*real.shape):
        if real[position]:
            x = normalised(given[position], t.norm_scale, t.norm_bias, eps)
            up = affine(x, t, "up", bias)
            hidden = up.relu() if activation == "relu" else silu(x @ t.w_gate) * up
            update[position] = affine(hidden, t, "out", bias)
    return {"update": update}


@reads(lambda t, **_: real_positions(t, "msa"))
def outer_product_mean(t, average="openfold", bias=True, eps=1e-5):
    update = t.msa.new_zeros(*t.pair_mask.shape, len(t.b_out))
    for b, mask in enumerate(t.pair_mask):
        real, sequences = real_residues(mask), range(t.msa.shape[1])
        x = {
            entry: normalised(t.msa[b, *entry], t.norm_scale, t.norm_bias, eps)
            for entry in product(sequences, real)
            if t.msa_mask[b, *entry]
        }
        left, right = ({entry: affine(x[entry], t, side, bias) for entry in x} for side in "ab")
        for i, j in product(real, real):
            common = [s for s in sequences if (s, i) in x and (s, j) in x]
            outer = t.msa.new_zeros(len(t.w_out))
            for s in common:
                outer = outer + torch.outer(left[s, i], right[s, j]).flatten()
            total, n = outer @ t.w_out, len(common)
            update[b, i, j] = {
                "openfold": (total + t.b_out) / (n + 1e-3),
                "boltz2": total / max(n, 1) + t.b_out,
                "esmfold2": (total + t.b_out) / max(n, 1),
            }[average]
    return {"update": update}
