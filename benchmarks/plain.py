"""The four primitives in plain, untiled PyTorch: each formula as one would first write it.

They keep the same guarantees about masked payloads, and return the same tensors.
"""

import torch
from torch import Tensor, einsum
from torch.nn.functional import layer_norm, rms_norm, silu

from biotorch_assembly.ops.signature import Tensors


def project(x: Tensor, weight: Tensor) -> Tensor:
    return (x @ weight.flatten(1)).unflatten(-1, weight.shape[1:])


def clean(x: Tensor, keep: Tensor) -> Tensor:
    """Masked payloads become zeros. A full mask is skipped, so it costs the baseline nothing."""
    return x if keep.all() else torch.where(keep[..., None], x, 0)


def softmax_over(logits: Tensor, keep: Tensor) -> Tensor:
    if keep.all():
        return logits.softmax(-1)
    return logits.masked_fill(~keep, torch.finfo(logits.dtype).min).softmax(-1) * keep


def template_attention(x: Tensors, w: Tensors, masks: Tensors) -> list[Tensor]:
    usable = masks["template_mask"] & masks["pair_mask"][:, None]
    occupied = usable.any(1)
    template = clean(x["template"], usable)
    q = project(clean(x["query"], occupied), w["w_q"])
    k, v = project(template, w["w_k"]), project(template, w["w_v"])
    logits = einsum("bijhd,btijhd->bijht", q, k) / q.shape[-1] ** 0.5
    weights = softmax_over(logits, usable.movedim(1, 3)[:, :, :, None])
    mixed = einsum("bijht,btijhv->bijhv", weights, v).flatten(3)
    return [clean(mixed @ w["w_out"] + w["b_out"], occupied), weights]


def template_mean(x: Tensors, w: Tensors, masks: Tensors) -> list[Tensor]:
    usable = masks["template_mask"] & masks["pair_mask"][:, None]
    weights = usable / (usable.sum(1, keepdim=True) + 1e-7)
    mean = (weights[..., None] * clean(x["template"], usable)).sum(1)
    return [clean(mean.relu() @ w["w_mean"] + w["b_mean"], usable.any(1)), weights]


def msa_attention(inputs: Tensors, w: Tensors, masks: Tensors) -> list[Tensor]:
    def norm(x: Tensor, name: str) -> Tensor:
        return layer_norm(x, x.shape[-1:], w[f"{name}_scale"], w[f"{name}_bias"])

    x = norm(inputs["features"], "norm")
    beta = norm(inputs["bias_features"], "bias_norm") @ w["w_bias"]
    scale = w["w_q"].shape[-1] ** -0.5
    target = project(x[:, 0], w["w_sequence_q"]) + w["b_sequence_q"]
    sequence_k = project(x, w["w_sequence_k"]) + w["b_sequence_k"]
    r = einsum("bihd,bsihd->bsih", target * scale, sequence_k).softmax(1) * masks["sequence_keep"]
    q, k, v = (project(x, w[name]) for name in ("w_q", "w_k", "w_v"))
    attention = (einsum("bsihd,bsjhd->bijh", q * r[..., None], k) * scale + beta).softmax(2)
    gate = (project(x, w["w_gate"]) + w["b_gate"]).sigmoid()
    mixed = einsum("bijh,bsjhd->bsihd", attention, v)
    return [(gate * mixed).flatten(3) @ w["w_out"] + w["b_out"]]


def atom_decoder(inputs: Tensors, w: Tensors, masks: Tensors, structure: Tensors) -> list[Tensor]:
    def rms(x: Tensor) -> Tensor:
        return rms_norm(x, x.shape[-1:], eps=1e-5)

    def rotate(u: Tensor) -> Tensor:
        low, high = u.chunk(2, -1)
        return u * cos[:, :, None] + torch.cat([-high, low], -1) * sin[:, :, None]

    batch, atoms = masks["valid"].shape
    item = torch.arange(batch)[:, None]
    token = structure["atom_to_token"].clamp(0, inputs["token"].shape[1] - 1)
    key = structure["key_index"].clamp(0, atoms - 1)
    usable = masks["valid"] & (token == structure["atom_to_token"])
    usable = usable & masks["token_valid"][item, token]
    allowed = masks["window_mask"] & (key == structure["key_index"])
    allowed = allowed & usable[..., None] & usable[item[..., None], key]

    x = (clean(inputs["token"], masks["token_valid"]) @ w["w_token"])[item, token] + inputs["atom"]
    x = clean(x, usable)
    condition, cos, sin = (clean(inputs[n], usable) for n in ("condition", "rope_cos", "rope_sin"))
    shift1, scale1, gate1, shift2, scale2, gate2 = (silu(condition) @ w["w_mod"]).chunk(6, -1)
    y = rms(x) * (1 + scale1) + shift1
    q, k = rotate(rms(project(y, w["w_q"]))), rotate(rms(project(y, w["w_k"])))
    logits = einsum("bahd,bakhd->bhak", q, k[item[..., None], key]) / q.shape[-1] ** 0.5
    attention = softmax_over(logits, allowed[:, None])
    mixed = einsum("bhak,bakhd->bahd", attention, project(y, w["w_v"])[item[..., None], key])
    gated = project(y, w["w_value_gate"]).sigmoid() * mixed
    x = x + gate1 * (gated.flatten(2) @ w["w_attention_out"])
    z = rms(x) * (1 + scale2) + shift2
    hidden = x + gate2 * ((silu(z @ w["w_ff_gate"]) * (z @ w["w_ff_up"])) @ w["w_ff_out"])
    normed = layer_norm(hidden, hidden.shape[-1:], w["readout_scale"], w["readout_bias"])
    return [hidden, attention, clean(normed @ w["w_readout"], usable)]
