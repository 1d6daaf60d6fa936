"""Attention along a row or a column of the pair, biased by the triangle's third edge."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from biotorch_assembly.compute.deferred import Piece, Projection, Transposed
from biotorch_assembly.compute.in_place import add_to_product, multiply_over, sigmoid_over
from biotorch_assembly.compute.masking import (
    any_kept,
    keeps_all,
    logit_penalty,
    real_pairs,
    zero_excluded,
    zero_over,
)
from biotorch_assembly.compute.modes import is_transformed
from biotorch_assembly.compute.products import linear, linear_channels_first, product
from biotorch_assembly.compute.tiling import once_if_small, tiled
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import (
    Bias,
    Epsilon,
    Signature,
    Spec,
    Tensors,
    signature,
)
from biotorch_assembly.ops.pairs import PAIR_SIZES, PAIR_UPDATE, normalise

# From this many logits, one head at a time is faster: it needs no copy and stays in the cache.
MANY_LOGITS = 1 << 19
# The CPU's fused attention calls MKL for every 32 queries. Shorter rows do not pay for those calls,
# which cost far more once `torch.set_num_threads` has been called.
FUSED_MIN_KEYS = 128

Node = Annotated[
    Literal["starting", "ending"], Field(description="The residue that query and key share.")
]


def _attend(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    node: str,
    bias: bool,
    eps: float,
    keep_attention: bool = True,
) -> Tensors:
    def oriented(x: Tensor) -> Tensor:
        """The ending node is the starting node of the transposed pair."""
        return x if node == "starting" else x.transpose(1, 2)

    pair, pair_mask = activations["pair"], masks["pair_mask"]
    real = real_pairs(pair_mask)
    residues = real.diagonal(dim1=1, dim2=2)
    length = pair.shape[1]
    channels, heads, head_dim = parameters["w_q"].shape

    def cleaned(w: Tensors, pair: Tensor, real: Tensor) -> Tensor:
        """Attention mixes positions, so NaN must not stay in the padding."""
        x = normalise(w, pair, real, eps)
        return x if torch.is_grad_enabled() else zero_over(x, real)

    pair, normalised = once_if_small(cleaned, parameters, pair, real)

    def third_edge(w: Tensors, pair: Tensor, real: Tensor) -> Tensor:
        beta = linear_channels_first(normalised(w, pair, real), w["w_bias"])
        return zero_over(beta, real[None]).movedim(0, 1)

    def attend(w: Tensors, *tile: Tensor) -> list[Piece]:
        pair, real, keep = map(oriented, tile[:3])
        x = normalised(w, pair, real).contiguous()
        q, k, v = (
            linear(x, w[name]).view(-1, x.shape[2], heads, head_dim)
            for name in ("w_q", "w_k", "w_v")
        )
        logit_bias = _logit_bias(keep, *tile[3:])
        # The CPU's fused attention has no gradient for a bias, and none has forward mode.
        can_fuse = not x.is_cpu or (not torch.is_grad_enabled() and x.shape[2] >= FUSED_MIN_KEYS)
        if keep_attention or not can_fuse or is_transformed(q, k, v, logit_bias):
            mixed, weights = _explicit_attention(q, k, v, logit_bias)
        else:
            q, k, v = (each.transpose(1, 2) for each in (q, k, v))
            mixed = scaled_dot_product_attention(q, k, v, logit_bias, scale=1).transpose(1, 2)
        b_gate = w["b_gate"].flatten() if bias else None
        gate = sigmoid_over(linear(x, w["w_gate"], b_gate))
        gated = multiply_over(gate, mixed.reshape(gate.shape))
        update = Projection(gated, w["w_out"], w.get("b_out"), real)
        results: list[Piece] = [update if node == "starting" else Transposed(update, (1, 2))]
        if keep_attention:
            attention = torch.cat(weights, 1).transpose(1, 2).unflatten(0, real.shape[:2])
            results.append(oriented(zero_excluded(attention, real)))
        return results

    pattern, within = "bij, bij -> b.ij", {"bij": real}
    (beta,) = tiled(pattern, third_edge, parameters, pair, real, width=2 * channels, within=within)
    flat = {name: parameters[name].flatten(1) for name in ("w_q", "w_k", "w_v", "w_gate")}
    rows = "biJ" if node == "starting" else "bJi"
    results = tiled(
        f"{rows}, {rows}, {rows}, bK, b.JK -> {rows}" + f", {rows}.K" * keep_attention,
        attend,
        {**parameters, **flat, "w_q": flat["w_q"] * head_dim**-0.5},
        pair,
        real,
        pair_mask,
        residues,
        beta if node == "starting" else beta.mT.contiguous(),
        width=length * max(channels, heads * head_dim, heads * length // 2),
        within={rows: real, "bK": residues},
    )
    return dict(zip(("update", "attention"), results, strict=False))


def _explicit_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """From [I,N,H,D] each, their mix and the weights [I,heads,N,N] of each group of heads."""
    rows, length, heads, _ = q.shape
    group = 1 if rows * heads * length**2 >= MANY_LOGITS else heads
    queries, keys, values = (
        [each.transpose(1, 2) for each in x.split(group, 2)] for x in (q, k, v)
    )
    weights = [
        add_to_product(product(query, key.mT), beta).softmax(-1)
        for query, key, beta in zip(queries, keys, bias.split(group, 1), strict=True)
    ]
    return torch.cat([mix.transpose(1, 2) for mix in map(product, weights, values)], 2), weights


def _logit_bias(keep: Tensor, residues: Tensor, beta: Tensor) -> Tensor:
    """β [B,H,N,N] for each of the rows [B,I,N], with -inf at excluded keys: [B·I or 1,H,N,N]."""
    if len(beta) == 1 and keeps_all(keep):
        return beta
    # A row without a kept key attends over the real residues, or if there is none, over anything.
    fallback = residues | ~residues.any(-1, keepdim=True)
    keep = torch.where(any_kept(keep, -1)[..., None], keep, fallback[:, None])
    if len(beta) == 1 and keeps_all(keep == keep[:, :1]):
        keep = keep[:, :1]
    penalty = logit_penalty(keep, beta.dtype)
    return (beta[:, None] + penalty[:, :, None, None]).flatten(0, 1)


def _attention(shared: int) -> Signature:
    title = "Triangle attention among the residues shown, mean over the shared one"
    spec = Spec("B N N H N", softmax=4, mean_over=shared, title=title)
    return signature(extras={"attention": spec})


@register_op(
    PAIR_UPDATE
    | signature(
        parameters={
            "w_q": "C H D",
            "w_k": "C H D",
            "w_v": "C H D",
            "w_gate": "C H D",
            "w_bias": "C H",
            "w_out": "H*D C",
        },
        scratch={"beta": "B 2*H N N"},
    ),
    when={
        ("node", "starting"): _attention(shared=1),
        ("node", "ending"): _attention(shared=2),
        ("bias", True): signature(parameters={"b_gate": "H D", "b_out": "C"}),
    },
    sizes=PAIR_SIZES | {"heads": "H", "head_dim": "D"},
    source="AlphaFold 2, Algorithms 13 and 14",
    with_extras=_attend,
    published={"B": 1, "N": 256, "C": 128, "H": 4, "D": 32},
    logits=["w_q", "w_bias"],
)
def triangle_attention(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    node: Node = "starting",
    bias: Bias = True,
    eps: Epsilon = 1e-5,
) -> Tensor:
    """Each pair attends over the pairs that share its starting or its ending residue.

        x = LayerNorm(pair)        q, k, v = x·w_q, x·w_k, x·w_v        β = x·w_bias
        attention[i,j,h] = softmax over k with pair_mask[i,k] of q[i,j]·k[i,k] / sqrt(D) + β[j,k]
        update[i,j] = flatten_h(
            sigmoid(x[i,j]·w_gate + b_gate) · Σ_k attention[i,j,h,k]·v[i,k]) · w_out + b_out

    That is the starting node. The ending node applies it to the transposed pair and mask, and
    transposes the results back. Both are zero at padding. A real residue whose row has no True
    entry attends over all real residues.
    """
    results = _attend(activations, parameters, masks, node, bias, eps, keep_attention=False)
    return results["update"]
