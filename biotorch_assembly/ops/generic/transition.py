"""The feed-forward layer of a block."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.masking import real_entries, real_pairs
from biotorch_assembly.compute.pointwise import feed_forward
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Bias, Epsilon, Spec, Tensors, signature
from biotorch_assembly.ops.pair.shared import PAIR_SIZES, PAIR_UPDATE

Activation = Annotated[Literal["relu", "swiglu"], Field(description="The hidden non-linearity.")]
Track = Annotated[
    Literal["pair", "msa", "single"], Field(description="The representation that is updated.")
]
MSA, SINGLE = Spec("B S N C", padding="msa_mask"), Spec("B N C", padding="residue_mask")
PADDED_RESIDUES = Spec("B N N", optional=True)


@register_op(
    signature(parameters={"norm_scale": "C", "norm_bias": "C", "w_up": "C F", "w_out": "F C"}),
    when={
        ("track", "pair"): PAIR_UPDATE,
        ("track", "msa"): signature(
            activations={"msa": MSA},
            masks={"msa_mask": "B S N", "pair_mask": PADDED_RESIDUES},
            outputs={"update": MSA},
        ),
        ("track", "single"): signature(
            activations={"single": SINGLE},
            masks={"residue_mask": Spec("B N", optional=True), "pair_mask": PADDED_RESIDUES},
            outputs={"update": SINGLE},
        ),
        ("activation", "swiglu"): signature(parameters={"w_gate": "C F"}),
        ("bias", True): signature(parameters={"b_up": "F", "b_out": "C"}),
    },
    sizes=PAIR_SIZES | {"sequences": "S", "hidden_channels": "F"},
    source="AlphaFold 2, Algorithms 9 and 15; AlphaFold 3, Algorithm 11",
    published={"B": 1, "S": 128, "N": 256, "C": 128, "F": 512},
)
def transition(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    activation: Activation = "relu",
    bias: Bias = True,
    eps: Epsilon = 1e-5,
    track: Track = "pair",
) -> Tensor:
    """A two-layer network applied to each position of a pair, an MSA or a single.

        x = LayerNorm(pair, msa or single)        up = x·w_up + b_up
        update = relu(up) · w_out + b_out                      (relu)
        update = (silu(x·w_gate) · up) · w_out + b_out         (swiglu)

    The masks only tell the padding, where the update is zero. For an MSA or a single, that is where
    its own mask is False, and the residues that `pair_mask` pads.
    """
    p, given = parameters, activations[track]
    if track == "pair":
        real = real_pairs(masks["pair_mask"])
    else:
        own_mask = masks.get("msa_mask" if track == "msa" else "residue_mask")
        real = real_entries(given, own_mask, masks.get("pair_mask"))
    return feed_forward(
        Normalised(given, real, p["norm_scale"], p["norm_bias"], eps),
        up=Linear(p["w_up"], p.get("b_up")),
        gate=Linear(p["w_gate"]) if activation == "swiglu" else None,
        out=Linear(p["w_out"], p.get("b_out")),
    )
