"""Two primitives as a user might write them from their formulas. The example has the template's."""

from types import SimpleNamespace

import torch
from torch import einsum


def norm(x, scale, bias, eps):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + eps).sqrt() * scale + bias


def heads(x, weight):
    return einsum("...c,chd->...hd", x, weight)


def sequence_weighted_msa_attention(activations, parameters, masks, eps=1e-5, sequence_dropout=0.0):
    if not 0 <= sequence_dropout < 1:
        raise ValueError("sequence_dropout is in [0, 1)")
    t = SimpleNamespace(**activations, **parameters, **masks)
    root = t.w_q.shape[-1] ** 0.5
    x = norm(t.features, t.norm_scale, t.norm_bias, eps)
    beta = norm(t.bias_features, t.bias_norm_scale, t.bias_norm_bias, eps) @ t.w_bias
    target = heads(x[:, :1], t.w_sequence_q) + t.b_sequence_q
    a = ((target * (heads(x, t.w_sequence_k) + t.b_sequence_k)).sum(-1) / root).softmax(1)
    r = a * t.sequence_keep / (1 - sequence_dropout)
    tied = einsum("bsihd,bsjhd->bijh", r[..., None] * heads(x, t.w_q), heads(x, t.w_k))
    rows = (tied / root + beta).softmax(2)
    gate = (heads(x, t.w_gate) + t.b_gate).sigmoid()
    gated = gate * einsum("bijh,bsjhd->bsihd", rows, heads(x, t.w_v))
    return gated.flatten(3) @ t.w_out + t.b_out


def esmfold2_atom_attention_decoder(activations, parameters, masks, structure, eps=1e-5, radius=-1):
    def rms(x):
        return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()

    def silu(x):
        return x * x.sigmoid()

    def rotate(u):
        low, high = u.chunk(2, -1)
        return u * cos[:, :, None] + torch.cat([-high, low], -1) * sin[:, :, None]

    def at_usable(x):
        return x.masked_fill(~usable[..., None], 0)

    t = SimpleNamespace(**activations, **parameters, **masks, **structure)
    batch, atoms = t.valid.shape
    item = torch.arange(batch)[:, None]
    owner, key = t.atom_to_token.clamp(0, t.token.shape[1] - 1), t.key_index.clamp(0, atoms - 1)
    usable = t.valid & (owner == t.atom_to_token) & t.token_valid[item, owner]
    slots = item[..., None], key
    allowed = usable[..., None] & t.window_mask & (key == t.key_index) & usable[slots]
    near = (key - torch.arange(atoms)[:, None]).abs() <= radius
    if radius >= 0:
        allowed = allowed & near
    token = t.token.masked_fill(~t.token_valid[..., None], 0)
    x = at_usable(t.atom) + (token @ t.w_token)[item, owner]
    cos, sin = at_usable(t.rope_cos), at_usable(t.rope_sin)
    modulation = silu(at_usable(t.condition)) @ t.w_mod
    shift1, scale1, gate1, shift2, scale2, gate2 = modulation.chunk(6, -1)
    y = rms(x) * (1 + scale1) + shift1
    q, k = rotate(rms(heads(y, t.w_q))), rotate(rms(heads(y, t.w_k)))
    scores = einsum("bahd,bakhd->bhak", q, k[slots]) * q.shape[-1] ** -0.5
    scores = scores.masked_fill(~allowed[:, None], -torch.inf)
    scores = scores.masked_fill(~allowed.any(-1)[:, None, :, None], 0)
    attention = scores.softmax(-1) * allowed[:, None]
    read = einsum("bhak,bakhd->bahd", attention, heads(y, t.w_v)[slots])
    x = x + gate1 * ((heads(y, t.w_value_gate).sigmoid() * read).flatten(2) @ t.w_attention_out)
    z = rms(x) * (1 + scale2) + shift2
    hidden = at_usable(x + gate2 * ((silu(z @ t.w_ff_gate) * (z @ t.w_ff_up)) @ t.w_ff_out))
    moved = at_usable(norm(hidden, t.readout_scale, t.readout_bias, eps) @ t.w_readout)
    return {"hidden": hidden, "attention": attention, "position_update": moved}
