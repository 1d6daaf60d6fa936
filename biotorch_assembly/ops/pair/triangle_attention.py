"""Attention along a row or a column of the pair, biased by the triangle's third edge."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.attention import gated_attention, pair_bias
from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.masking import any_kept, real_pairs, real_residues
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import (
    Bias,
    Epsilon,
    Signature,
    Spec,
    Tensors,
    signature,
)
from biotorch_assembly.ops.pair.shared import PAIR_SIZES, PAIR_UPDATE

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
    keep_weights: bool = True,
) -> Tensors:
    p, pair_mask = parameters, masks["pair_mask"]
    x = Normalised(activations["pair"], real_pairs(pair_mask), p["norm_scale"], p["norm_bias"], eps)
    beta = pair_bias(x, p["w_bias"])
    # The starting node attends along each row, and the ending node along each column.
    axis = 2 if node == "starting" else 1
    has_key = any_kept(pair_mask, axis).unsqueeze(axis)
    results = gated_attention(
        x,
        axis=axis,
        mask=torch.where(has_key, pair_mask, real_residues(pair_mask).unsqueeze(3 - axis)),
        bias=beta if node == "starting" else beta.mT,
        q=Linear(p["w_q"]),
        k=Linear(p["w_k"]),
        v=Linear(p["w_v"]),
        gate=Linear(p["w_gate"], p.get("b_gate")),
        out=Linear(p["w_out"], p.get("b_out")),
        keep_weights=keep_weights,
    )
    return dict(zip(("update", "attention"), results, strict=False))


def _attention(shared: int) -> Signature:
    title = "Triangle attention among the residues shown, mean over the shared one"
    spec = Spec("B N N H N", softmax=4, mean_over=shared, title=title)
    return signature(extras={"attention": spec})


@register_op(
    PAIR_UPDATE
    | signature(
        parameters={
            "norm_scale": "C",
            "norm_bias": "C",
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
    return _attend(activations, parameters, masks, node, bias, eps, keep_weights=False)["update"]
