"""Row attention over an MSA, tied across sequences by learned weights."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.attention import pair_bias
from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.masking import any_kept, masked_softmax, real_entries
from biotorch_assembly.compute.tied import column_logits, tied_logits, tied_update
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Epsilon, Spec, Tensors, signature

Dropout = Annotated[
    float, Field(ge=0, lt=1, description="The rate at which `sequence_keep` was drawn.")
]


def _attend(
    activations: Tensors, parameters: Tensors, masks: Tensors, eps: float, sequence_dropout: float
) -> Tensors:
    p, features, pair = parameters, activations["features"], activations["bias_features"]
    real = real_entries(features, masks.get("msa_mask"), masks.get("pair_mask"))
    columns = any_kept(real, 1)
    pairs = columns[:, :, None] & columns[:, None]
    scale = p["w_q"].shape[2] ** -0.5
    x = Normalised(features, real, p["norm_scale"], p["norm_bias"], eps)
    z = Normalised(pair, pairs, p["bias_norm_scale"], p["bias_norm_bias"], eps)

    # The primitives have heads first, and the returned weights have them last.
    target = Normalised(features[:, 0], real[:, 0], x.scale, x.bias, eps).compute()
    query = Linear(p["w_sequence_q"], p["b_sequence_q"]).by_head(target) * scale
    # The key's bias cancels in the softmax. It stays in the graph to get its gradient, of zeros.
    logits = column_logits(x, query, k=p["w_sequence_k"]) + 0 * p["b_sequence_k"].sum()
    sequence_weights = masked_softmax(logits, real[:, None], 2).movedim(1, 3)
    r = sequence_weights * (scale / (1 - sequence_dropout)) * masks["sequence_keep"]

    logits = tied_logits(x, r.movedim(3, 1), q=Linear(p["w_q"]), k=Linear(p["w_k"]))
    logits = logits + pair_bias(z, p["w_bias"])
    attention = masked_softmax(logits, pairs[:, None], 3).movedim(1, 3)
    gate, out = Linear(p["w_gate"], p["b_gate"]), Linear(p["w_out"], p["b_out"])
    update = tied_update(x, attention.movedim(3, 1), v=Linear(p["w_v"]), gate=gate, out=out)
    return {"update": update, "sequence_weights": sequence_weights, "attention": attention}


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
