import math
from types import SimpleNamespace

import torch

from tests.ops.oracles.elementary import grid, normalised, reads, rms, silu, softmax, weighted_sum

__all__ = [
    "atom_attention_layer",
    "atom_readout",
    "atom_rotary",
    "esmfold2_atom_attention_decoder",
    "token_broadcast",
    "token_pooling",
]


def valid_atoms(t):
    return [atom for atom in grid(*t.valid.shape) if t.valid[atom]]


def token_broadcast(t):
    update = t.token.new_zeros(*t.valid.shape, t.w_token.shape[1])
    usable = t.valid.new_zeros(t.valid.shape)
    for b, a in valid_atoms(t):
        n = t.atom_to_token[b, a].item()
        if 0 <= n < t.token.shape[1] and t.token_valid[b, n]:
            update[b, a], usable[b, a] = t.token[b, n] @ t.w_token, True
    return {"update": update, "usable": usable}


def pooled_atoms(t, num_tokens):
    return {"atom": t.valid & (t.atom_to_token >= 0) & (t.atom_to_token < (num_tokens or math.inf))}


@reads(pooled_atoms)
def token_pooling(t, num_tokens=None):
    owner = {atom: t.atom_to_token[atom].item() for atom in valid_atoms(t)}
    num_tokens = num_tokens or max([0, *owner.values()]) + 1
    token = t.atom.new_zeros(len(t.atom), num_tokens, t.w_pool.shape[1])
    for b, n in grid(len(t.atom), num_tokens):
        members = [atom for atom in owner if atom[0] == b and owner[atom] == n]
        if members:
            token[b, n] = sum((t.atom[atom] @ t.w_pool).relu() for atom in members) / len(members)
    return {"token": token}


def atom_rotary(
    t, head_dim=None, spatial_pairs=2, uid_pairs=10, spatial_base=20.0, uid_base=10000.0
):
    count = 3 * spatial_pairs + uid_pairs
    head_dim = head_dim or 2 * max(count, 1)
    cos, sin = (t.ref_pos.new_zeros(*t.valid.shape, head_dim) for _ in range(2))
    for atom in valid_atoms(t):
        position, uid = t.ref_pos[atom], t.ref_space_uid[atom].to(t.ref_pos.dtype)
        angles = [
            *(
                position[axis] * spatial_base ** (-p / spatial_pairs)
                for axis, p in grid(3, spatial_pairs)
            ),
            *(uid * uid_base ** (-u / uid_pairs) for u in range(uid_pairs)),
            *position.new_zeros(head_dim // 2 - count),
        ]
        twice = torch.stack(angles + angles)
        cos[atom], sin[atom] = twice.cos(), twice.sin()
    return {"rope_cos": cos, "rope_sin": sin}


def atom_readout(t, eps=1e-5):
    update = t.atom.new_zeros(*t.valid.shape, 3)
    for atom in valid_atoms(t):
        update[atom] = normalised(t.atom[atom], t.readout_scale, t.readout_bias, eps) @ t.w_readout
    return {"position_update": update}


def allowed_slots(t, b, a, radius):
    """The key atom of each slot that atom `a` may read."""
    return {
        slot: (b, key)
        for slot, key in enumerate(t.key_index[b, a].tolist())
        if t.window_mask[b, a, slot]
        and 0 <= key < t.valid.shape[1]
        and t.valid[b, key]
        and (radius < 0 or abs(a - key) <= radius)
    }


def atom_attention_layer(t, eps=1e-6, radius=-1):
    def rotated(atom, weight):
        u = rms(y[atom] @ weight, eps)
        first, second = u.chunk(2)
        return u * t.rope_cos[atom] + torch.cat([-second, first]) * t.rope_sin[atom]

    _, heads, head_dim = t.w_q.shape
    hidden = t.atom.new_zeros(t.atom.shape)
    attention = t.atom.new_zeros(len(t.atom), heads, *t.key_index.shape[1:])
    modulation = {atom: (silu(t.condition[atom]) @ t.w_mod).chunk(6) for atom in valid_atoms(t)}
    y = {
        atom: rms(t.atom[atom], eps) * (1 + scale1) + shift1
        for atom, (shift1, scale1, *_) in modulation.items()
    }
    k = {(atom, h): rotated(atom, t.w_k[:, h]) for atom in y for h in range(heads)}
    for (b, a), (_, _, gate1, shift2, scale2, gate2) in modulation.items():
        slots = allowed_slots(t, b, a, radius)
        x = t.atom[b, a]
        if slots:
            gated = []
            for h in range(heads):
                q = rotated((b, a), t.w_q[:, h])
                weight = softmax([q @ k[key, h] / math.sqrt(head_dim) for key in slots.values()])
                attention[b, h, a, list(slots)] = weight
                mixed = weighted_sum(weight, [y[key] @ t.w_v[:, h] for key in slots.values()])
                gated.append((y[b, a] @ t.w_value_gate[:, h]).sigmoid() * mixed)
            x = x + gate1 * (torch.cat(gated) @ t.w_attention_out)
        z = rms(x, eps) * (1 + scale2) + shift2
        hidden[b, a] = x + gate2 * ((silu(z @ t.w_ff_gate) * (z @ t.w_ff_up)) @ t.w_ff_out)
    return {"hidden": hidden, "attention": attention}


def usable_atoms(t, **_):
    usable = token_broadcast(t)["usable"]
    return dict.fromkeys(["atom", "condition", "rope_cos", "rope_sin"], usable)


@reads(usable_atoms)
def esmfold2_atom_attention_decoder(t, eps=1e-5, radius=-1):
    def with_atoms(atom):
        return SimpleNamespace(**vars(t) | {"atom": atom, "valid": tokens["usable"]})

    tokens = token_broadcast(t)
    layer = atom_attention_layer(with_atoms(t.atom + tokens["update"]), eps, radius)
    return layer | atom_readout(with_atoms(layer["hidden"]), eps)
