import math

import torch

from tests.ops.oracles.elementary import grid, normalised, softmax, weighted_sum

__all__ = ["sequence_weighted_msa_attention"]


def sequence_weighted_msa_attention(t, eps=1e-5, sequence_dropout=0.0):
    batch, depth, length, heads = t.sequence_keep.shape
    sequences, residues = range(depth), range(length)
    root = math.sqrt(t.w_q.shape[2])
    update = t.features.new_zeros(t.features.shape)
    sequence_weights = t.features.new_zeros(t.sequence_keep.shape)
    attention = t.features.new_zeros(batch, length, length, heads)
    for b in range(batch):
        x = {
            entry: normalised(t.features[b, *entry], t.norm_scale, t.norm_bias, eps)
            for entry in grid(depth, length)
        }
        beta = {
            pair: normalised(t.bias_features[b, *pair], t.bias_norm_scale, t.bias_norm_bias, eps)
            @ t.w_bias
            for pair in grid(length, length)
        }
        gated = {entry: [] for entry in x}
        for h in range(heads):
            q, k, v = ({entry: x[entry] @ w[:, h] for entry in x} for w in (t.w_q, t.w_k, t.w_v))
            for i in residues:
                target = x[0, i] @ t.w_sequence_q[:, h] + t.b_sequence_q[h]
                keys = [x[s, i] @ t.w_sequence_k[:, h] + t.b_sequence_k[h] for s in sequences]
                a = softmax([target @ key / root for key in keys])
                kept = [s for s in sequences if t.sequence_keep[b, s, i, h]]
                r = a / (1 - sequence_dropout)
                tied = [sum(r[s] * (q[s, i] @ k[s, j]) for s in kept) for j in residues]
                weight = softmax([tied[j] / root + beta[i, j][h] for j in residues])
                sequence_weights[b, :, i, h], attention[b, i, :, h] = a, weight
                for s in sequences:
                    gate = (x[s, i] @ t.w_gate[:, h] + t.b_gate[h]).sigmoid()
                    gated[s, i].append(gate * weighted_sum(weight, [v[s, j] for j in residues]))
        for entry in x:
            update[b, *entry] = torch.cat(gated[entry]) @ t.w_out + t.b_out
    return {"update": update, "sequence_weights": sequence_weights, "attention": attention}
