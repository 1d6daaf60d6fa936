import math
from itertools import product

import torch

from tests.ops.oracles.elementary import (
    both,
    grid,
    normalised,
    reads,
    softmax,
    unpadded,
    weighted_sum,
)

__all__ = ["sequence_weighted_msa_attention"]


def real_entries(t, **_):
    entries = t.msa_mask & unpadded(t.pair_mask)[:, None]
    return {"features": entries, "bias_features": both(entries.any(1))}


@reads(real_entries)
def sequence_weighted_msa_attention(t, eps=1e-5, sequence_dropout=0.0):
    batch, depth, length, heads = t.sequence_keep.shape
    msa_mask = getattr(t, "msa_mask", torch.ones(batch, depth, length, dtype=torch.bool))
    pair_mask = getattr(t, "pair_mask", torch.ones(batch, length, length, dtype=torch.bool))
    root = math.sqrt(t.w_q.shape[2])
    update = t.features.new_zeros(t.features.shape)
    sequence_weights = t.features.new_zeros(t.sequence_keep.shape)
    attention = t.features.new_zeros(batch, length, length, heads)
    for b in range(batch):
        x = {
            (s, i): normalised(t.features[b, s, i], t.norm_scale, t.norm_bias, eps)
            for s, i in grid(depth, length)
            if msa_mask[b, s, i] and (pair_mask[b, i].any() or pair_mask[b, :, i].any())
        }
        residues = sorted({i for _, i in x})
        beta = {
            pair: normalised(t.bias_features[b, *pair], t.bias_norm_scale, t.bias_norm_bias, eps)
            @ t.w_bias
            for pair in product(residues, residues)
        }
        gated = {entry: [] for entry in x}
        for h in range(heads):
            q, k, v = ({entry: x[entry] @ w[:, h] for entry in x} for w in (t.w_q, t.w_k, t.w_v))
            for i in residues:
                sequences = [s for s in range(depth) if (s, i) in x]
                target = t.b_sequence_q[h] + (x[0, i] @ t.w_sequence_q[:, h] if (0, i) in x else 0)
                keys = [x[s, i] @ t.w_sequence_k[:, h] + t.b_sequence_k[h] for s in sequences]
                a = softmax([target @ key / root for key in keys])
                kept = [s for s in sequences if t.sequence_keep[b, s, i, h]]
                r = dict(zip(sequences, a / (1 - sequence_dropout), strict=True))
                tied = {
                    j: sum(r[s] * (q[s, i] @ k[s, j]) for s in kept if (s, j) in x)
                    for j in residues
                }
                weight = softmax([tied[j] / root + beta[i, j][h] for j in residues])
                sequence_weights[b, sequences, i, h], attention[b, i, residues, h] = a, weight
                for s in sequences:
                    gate = (x[s, i] @ t.w_gate[:, h] + t.b_gate[h]).sigmoid()
                    values = [v.get((s, j), torch.zeros_like(gate)) for j in residues]
                    gated[s, i].append(gate * weighted_sum(weight, values))
        for entry in x:
            update[b, *entry] = torch.cat(gated[entry]) @ t.w_out + t.b_out
    return {"update": update, "sequence_weights": sequence_weights, "attention": attention}
