"""The ops in plain, untiled PyTorch: each formula as one would first write it.

They take our arguments, keep the same guarantees about masked payloads and return the same tensors.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, einsum
from torch.nn.functional import layer_norm, linear, rms_norm, silu

from biotorch_assembly.ops.declare.signature import Tensors

Results = dict[str, Tensor]


def project(x: Tensor, w: Tensors, name: str) -> Tensor:
    weight, bias = w[f"w_{name}"], w.get(f"b_{name}")
    flat = linear(x, weight.flatten(1).T, None if bias is None else bias.flatten())
    return flat.unflatten(-1, weight.shape[1:])


def norm(x: Tensor, w: Tensors, name: str = "norm") -> Tensor:
    return layer_norm(x, x.shape[-1:], w[f"{name}_scale"], w[f"{name}_bias"])


def is_full(keep: Tensor) -> bool:
    """A full mask is skipped, so it costs the baseline nothing. A compiler fuses it instead."""
    return not torch.compiler.is_compiling() and bool(keep.all())


def clean(x: Tensor, keep: Tensor) -> Tensor:
    return x if is_full(keep) else torch.where(keep[..., None], x, 0)


def softmax_over(logits: Tensor, keep: Tensor) -> Tensor:
    if is_full(keep):
        return logits.softmax(-1)
    return logits.masked_fill(~keep, torch.finfo(logits.dtype).min).softmax(-1) * keep


def real_pairs(pair_mask: Tensor) -> Tensor:
    residues = pair_mask.any(1) | pair_mask.any(2)
    return residues[:, :, None] & residues[:, None]


def template_pair_attention(
    x: Tensors, w: Tensors, masks: Tensors, mode: str = "attention"
) -> Results:
    usable = masks["template_mask"] & masks["pair_mask"][:, None]
    occupied = usable.any(1)
    template = clean(x["template"], usable)
    if mode == "mean":
        weights = usable / (usable.sum(1, keepdim=True, dtype=template.dtype) + 1e-7)
        update = project((weights[..., None] * template).sum(1).relu(), w, "mean")
    else:
        q = project(clean(x["query"], occupied), w, "q")
        k, v = project(template, w, "k"), project(template, w, "v")
        logits = einsum("bijhd,btijhd->bijht", q, k) / q.shape[-1] ** 0.5
        weights = softmax_over(logits, usable.movedim(1, 3)[:, :, :, None])
        update = project(einsum("bijht,btijhv->bijhv", weights, v).flatten(3), w, "out")
    return {"update": clean(update, occupied), "weights": weights}


def sequence_weighted_msa_attention(inputs: Tensors, w: Tensors, masks: Tensors) -> Results:
    x = norm(inputs["features"], w)
    beta = norm(inputs["bias_features"], w, "bias_norm") @ w["w_bias"]
    scale = w["w_q"].shape[-1] ** -0.5
    target, sequence_k = project(x[:, 0], w, "sequence_q"), project(x, w, "sequence_k")
    r = einsum("bihd,bsihd->bsih", target * scale, sequence_k).softmax(1) * masks["sequence_keep"]
    q, k, v = (project(x, w, name) for name in "qkv")
    attention = (einsum("bsihd,bsjhd->bijh", q * r[..., None], k) * scale + beta).softmax(2)
    gated = project(x, w, "gate").sigmoid() * einsum("bijh,bsjhd->bsihd", attention, v)
    return {"update": project(gated.flatten(3), w, "out")}


def esmfold2_atom_attention_decoder(
    inputs: Tensors, w: Tensors, masks: Tensors, structure: Tensors, radius: int
) -> Results:
    def rms(x: Tensor) -> Tensor:
        return rms_norm(x, x.shape[-1:], eps=1e-5)

    def rotate(u: Tensor) -> Tensor:
        low, high = u.chunk(2, -1)
        return u * cos[:, :, None] + torch.cat([-high, low], -1) * sin[:, :, None]

    item, atom = (torch.arange(n, device=masks["valid"].device) for n in masks["valid"].shape)
    item = item[:, None]
    token = structure["atom_to_token"].clamp(0, inputs["token"].shape[1] - 1)
    key = structure["key_index"].clamp(0, len(atom) - 1)
    usable = masks["valid"] & (token == structure["atom_to_token"])
    usable = usable & masks["token_valid"][item, token]
    allowed = masks["window_mask"] & (key == structure["key_index"])
    allowed = allowed & usable[..., None] & usable[item[..., None], key]
    if radius >= 0:
        allowed = allowed & ((key - atom[:, None]).abs() <= radius)

    x = (clean(inputs["token"], masks["token_valid"]) @ w["w_token"])[item, token] + inputs["atom"]
    x = clean(x, usable)
    condition, cos, sin = (clean(inputs[n], usable) for n in ("condition", "rope_cos", "rope_sin"))
    shift1, scale1, gate1, shift2, scale2, gate2 = (silu(condition) @ w["w_mod"]).chunk(6, -1)
    y = rms(x) * (1 + scale1) + shift1
    q, k = rotate(rms(project(y, w, "q"))), rotate(rms(project(y, w, "k")))
    logits = einsum("bahd,bakhd->bhak", q, k[item[..., None], key]) / q.shape[-1] ** 0.5
    attention = softmax_over(logits, allowed[:, None])
    mixed = einsum("bhak,bakhd->bahd", attention, project(y, w, "v")[item[..., None], key])
    gated = project(y, w, "value_gate").sigmoid() * mixed
    x = x + gate1 * (gated.flatten(2) @ w["w_attention_out"])
    z = rms(x) * (1 + scale2) + shift2
    hidden = x + gate2 * ((silu(z @ w["w_ff_gate"]) * (z @ w["w_ff_up"])) @ w["w_ff_out"])
    update = clean(norm(hidden, w, "readout") @ w["w_readout"], usable)
    return {"hidden": hidden, "attention": attention, "position_update": update}


def triangle_multiplication(
    inputs: Tensors, w: Tensors, masks: Tensors, direction: str, bias: bool = True
) -> Results:
    real = real_pairs(masks["pair_mask"])
    x = norm(clean(inputs["pair"], real), w)
    a, b = (
        clean(project(x, w, f"{side}_gate").sigmoid() * project(x, w, side), masks["pair_mask"])
        for side in "ab"
    )
    p = einsum("bikf,bjkf->bijf" if direction == "outgoing" else "bkif,bkjf->bijf", a, b)
    update = project(x, w, "gate").sigmoid() * project(norm(p, w, "out_norm"), w, "out")
    return {"update": clean(update, real)}


def triangle_attention(
    inputs: Tensors, w: Tensors, masks: Tensors, node: str, bias: bool = True
) -> Results:
    def turned(x: Tensor) -> Tensor:
        return x.transpose(1, 2) if node == "ending" else x

    mask = turned(masks["pair_mask"])
    real = real_pairs(mask)
    x = norm(clean(turned(inputs["pair"]), real), w)
    q, k, v = (project(x, w, name) for name in "qkv")
    beta = (x @ w["w_bias"]).movedim(3, 1)[:, None]
    logits = einsum("bijhd,bikhd->bihjk", q / q.shape[-1] ** 0.5, k) + beta
    attention = softmax_over(logits, mask[:, :, None, None])
    gated = project(x, w, "gate").sigmoid() * einsum("bihjk,bikhd->bijhd", attention, v)
    return {"update": turned(clean(project(gated.flatten(3), w, "out"), real))}


def transition(
    inputs: Tensors, w: Tensors, masks: Tensors, activation: str = "relu", bias: bool = True
) -> Results:
    real = real_pairs(masks["pair_mask"])
    x = norm(clean(inputs["pair"], real), w)
    up = project(x, w, "up")
    hidden = up.relu() if activation == "relu" else silu(project(x, w, "gate")) * up
    return {"update": clean(project(hidden, w, "out"), real)}


def outer_product_mean(inputs: Tensors, w: Tensors, masks: Tensors) -> Results:
    real = real_pairs(masks["pair_mask"])
    keep = masks["msa_mask"] & real.any(1)[:, None]
    x = norm(clean(inputs["msa"], keep), w)
    a, b = (clean(project(x, w, side), keep) for side in "ab")
    count = keep.to(x.dtype).mT @ keep.to(x.dtype)
    outer = einsum("bsif,bsjg->bijfg", a, b).flatten(3)
    return {"update": clean(project(outer, w, "out") / (count[..., None] + 1e-3), real)}


def pair_pipeline(
    steps: Sequence[tuple[Any, Tensors, Mapping[str, Any]]], inputs: Tensors, masks: Tensors
) -> Results:
    """Add each step's update to the pair. A step is a function, its parameters and its options."""
    pair_mask = {"pair_mask": masks["pair_mask"]}
    pair = clean(inputs["pair"], real_pairs(masks["pair_mask"]))
    for function, w, options in steps:
        if function.__name__ == "template_pair_attention":
            results = function({"template": inputs["template"], "query": pair}, w, masks, **options)
        else:
            results = function({"pair": pair}, w, pair_mask, **options)
        pair = pair + named(results, ["update", "weights"])["update"]
    return {"pair": pair}


def named(results: Any, names: list[str]) -> Results:
    """A function's results by name, whether it returns a dict, a tuple or one tensor."""
    if isinstance(results, dict):
        return results
    return dict(zip(names, [results] if isinstance(results, Tensor) else results, strict=False))
