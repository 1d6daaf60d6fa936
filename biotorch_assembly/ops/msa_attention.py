"""Row attention over an MSA, tied across sequences by learned weights."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.deferred import Piece, Product, Projection
from biotorch_assembly.compute.in_place import multiply_over, sigmoid_over
from biotorch_assembly.compute.masking import (
    any_kept,
    keeps_all,
    masked_softmax,
    real_residues,
    zero_for_backward,
    zero_over,
)
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.compute.products import linear, linear_channels_first, product
from biotorch_assembly.compute.tiling import once_if_small, tiled
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Epsilon, Spec, Tensors, signature
from biotorch_assembly.ops.pairs import normalise_and_zero

# Each tile reads or writes all of the [H,L,L] attention, which enough sequences must pay for.
MIN_TILE_SEQUENCES = 16

Dropout = Annotated[
    float, Field(ge=0, lt=1, description="The rate at which `sequence_keep` was drawn.")
]


def _real_entries(masks: Tensors, features: Tensor) -> Tensor:
    """[B,S,L]: what `msa_mask` keeps of the residues that `pair_mask` does not pad."""
    real = masks.get("msa_mask")
    if real is None:
        real = torch.ones(features.shape[:3], dtype=torch.bool, device=features.device)
    if "pair_mask" in masks and not keeps_all(masks["pair_mask"]):
        return real & real_residues(masks["pair_mask"])[:, None]
    return real


def _attend(
    activations: Tensors, parameters: Tensors, masks: Tensors, eps: float, sequence_dropout: float
) -> Tensors:
    features, bias_features = activations["features"], activations["bias_features"]
    keep = masks["sequence_keep"].movedim(3, 1)
    real = _real_entries(masks, features)
    columns = any_kept(real, 1)
    pairs = columns[:, :, None] & columns[:, None]
    channels, heads, head_dim = parameters["w_q"].shape
    scale = head_dim**-0.5

    features, normalised = once_if_small(
        partial(normalise_and_zero, eps=eps), parameters, features, real
    )

    def project(w: Tensors, x: Tensor, name: str) -> Tensor:
        """As [B,H,L,S,D], so that a sum over sequences and channels is one product."""
        return linear(x, w[name].flatten(1)).unflatten(-1, (heads, head_dim)).transpose(1, 3)

    def pair_bias(w: Tensors, pair: Tensor, pairs: Tensor) -> Tensor:
        pair = zero_for_backward(pair, pairs)
        pair = layer_norm(pair, w["bias_norm_scale"], w["bias_norm_bias"], eps)
        return zero_over(linear_channels_first(pair, w["w_bias"]), pairs[None]).movedim(0, 1)

    def sequence_logits(w: Tensors, features: Tensor, real: Tensor, probe: Tensor) -> Tensor:
        x = normalised(w, features, real).transpose(1, 2).flatten(0, 1)
        return product(probe.flatten(0, 1), x.mT).unflatten(0, probe.shape[:2]).movedim(1, 3)

    def residue_logits(w: Tensors, features: Tensor, real: Tensor, r: Tensor) -> Product:
        x = normalised(w, features, real)
        q, k = (project(w, x, name).contiguous() for name in ("w_q", "w_k"))
        return Product(multiply_over(q, r.mT[..., None]).flatten(3), k.flatten(3).mT)

    def update_rows(w: Tensors, features: Tensor, real: Tensor, attention: Tensor) -> Projection:
        x = normalised(w, features, real)
        mixed = product(attention, project(w, x, "w_v").flatten(3)).unflatten(3, (-1, head_dim))
        gate = sigmoid_over(linear(x, w["w_gate"].flatten(1), w["b_gate"].flatten()))
        gated = multiply_over(gate.unflatten(-1, (heads, head_dim)), mixed.transpose(1, 3))
        return Projection(gated.flatten(3), w["w_out"], w["b_out"], real)

    def by_sequences(pattern: str, function: Callable[..., Piece], other: Tensor) -> Tensor:
        return tiled(
            f"bsI, bsI, {pattern}",
            function,
            parameters,
            features,
            real,
            other,
            width=features.shape[2] * max(channels, 2 * heads * head_dim),
            at_least=MIN_TILE_SEQUENCES,
            within={"bsI": real, "bJ": columns},
        )[0]

    # w_sequence_k moves to the target row's query, which saves projecting every sequence.
    target = linear(
        normalised(parameters, features[:, 0], real[:, 0]),
        parameters["w_sequence_q"].flatten(1),
        parameters["b_sequence_q"].flatten(),
    ).unflatten(-1, (heads, head_dim))
    probe = torch.einsum("bihd,chd->bihc", target * scale, parameters["w_sequence_k"]).contiguous()
    logits = by_sequences("bI -> b.sI", sequence_logits, probe)
    # The key's bias cancels in the softmax. It stays in the graph to get its gradient, of zeros.
    logits.add_(0 * parameters["b_sequence_k"].sum())
    sequence_weights = masked_softmax(logits, real[:, None], 2)  # [B,H,S,L]
    r = (sequence_weights * (scale / (1 - sequence_dropout))).mul_(keep)

    by_pairs = partial(tiled, width=bias_features.shape[-1], within={"bij": pairs})
    (beta,) = by_pairs("bij, bij -> b.ij", pair_bias, parameters, bias_features, pairs)
    logits = by_sequences("b.sI -> b.IJ", residue_logits, r).add_(beta)
    attention = masked_softmax(logits, pairs[:, None], -1)  # [B,H,L,L]
    update = by_sequences("b.IJ -> bsI", update_rows, attention)
    return {
        "update": update,
        "sequence_weights": sequence_weights.movedim(1, 3),
        "attention": attention.movedim(1, 3),
    }


@register_op(
    signature(
        activations={
            "features": Spec("B S L C", padding="msa_mask"),
            "bias_features": Spec("B L L Cb", padding="pair_mask"),
        },
        parameters={
            "norm_scale": "C",
            "norm_bias": "C",
            "bias_norm_scale": "Cb",
            "bias_norm_bias": "Cb",
            "w_sequence_q": "C H D",
            "w_sequence_k": "C H D",
            "b_sequence_q": "H D",
            "b_sequence_k": "H D",
            "w_q": "C H D",
            "w_k": "C H D",
            "w_v": "C H D",
            "w_gate": "C H D",
            "b_gate": "H D",
            "w_bias": "Cb H",
            "w_out": "H*D C",
            "b_out": "C",
        },
        masks={
            "sequence_keep": Spec("B S L H", dropout="sequence_dropout"),
            "msa_mask": Spec("B S L", optional=True),
            "pair_mask": Spec("B L L", optional=True),
        },
        outputs={"update": Spec("B S L C", padding="msa_mask")},
        extras={
            "sequence_weights": Spec("B S L H", softmax=1, title="MSA sequence weights"),
            "attention": Spec("B L L H", softmax=2, title="MSA row attention"),
        },
        scratch={"logits": "B 3*H L L", "r": "B 3*H S L"},
    ),
    sizes={
        "batch": "B",
        "sequences": "S",
        "residues": "L",
        "channels": "C",
        "bias_channels": "Cb",
        "heads": "H",
        "head_dim": "D",
    },
    source="RoseTTAFold and RFdiffusion, MSARowAttentionWithBias",
    with_extras=_attend,
    published={"B": 1, "S": 128, "L": 256, "C": 256, "Cb": 128, "H": 8, "D": 32},
    logits=["w_sequence_q", "w_q", "w_bias"],
)
def sequence_weighted_msa_attention(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    eps: Epsilon = 1e-5,
    sequence_dropout: Dropout = 0.0,
) -> Tensor:
    """Attention between residues, shared by all sequences of an MSA and biased by the pair.

        x = LayerNorm(features)        β = LayerNorm(bias_features) · w_bias
        sequence_weights[s,i,h] = softmax over s of
            (x[0,i]·w_sequence_q + b_sequence_q) · (x[s,i]·w_sequence_k + b_sequence_k) / sqrt(D)
        r = sequence_weights · sequence_keep / (1 - sequence_dropout)
        attention[i,j,h] = softmax over j of
            Σ_s r[s,i,h] · (x[s,i]·w_q) · (x[s,j]·w_k) / sqrt(D) + β[i,j,h]
        update[s,i] = flatten_h(
            sigmoid(x[s,i]·w_gate + b_gate) · Σ_j attention[i,j,h] · x[s,j]·w_v) · w_out + b_out

    Row 0 is the target sequence. `sequence_keep` is dropout, not padding: a dropped sequence still
    takes part in the softmax over s and gets its update, and `r` is never renormalised.

    The two optional masks tell the padding: where `msa_mask` is False, and the residues that
    `pair_mask` pads. There `x`, `sequence_weights` and `update` are zero, and the softmax over s
    leaves it out. A column without a real entry is neither a query nor a key of `attention`.
    """
    return _attend(activations, parameters, masks, eps, sequence_dropout)["update"]
