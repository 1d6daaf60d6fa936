"""Update each pair from the other two edges of every triangle, by multiplication."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.masking import real_pairs
from biotorch_assembly.compute.triangles import Gated, gated_projection, triangle_product
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Bias, Epsilon, Tensors, signature
from biotorch_assembly.ops.pair.shared import PAIR_SIZES, PAIR_UPDATE

Direction = Annotated[
    Literal["outgoing", "incoming"], Field(description="Which two edges of a triangle are read.")
]


@register_op(
    PAIR_UPDATE
    | signature(
        parameters={
            "norm_scale": "C",
            "norm_bias": "C",
            "w_a": "C F",
            "w_a_gate": "C F",
            "w_b": "C F",
            "w_b_gate": "C F",
            "out_norm_scale": "F",
            "out_norm_bias": "F",
            "w_out": "F C",
            "w_gate": "C C",
        },
        scratch={"edges": "B N N 2*F"},
    ),
    when={
        ("bias", True): signature(
            parameters={
                "b_a": "F",
                "b_a_gate": "F",
                "b_b": "F",
                "b_b_gate": "F",
                "b_out": "C",
                "b_gate": "C",
            }
        )
    },
    sizes=PAIR_SIZES | {"hidden_channels": "F"},
    source="AlphaFold 2, Algorithms 11 and 12",
    published={"B": 1, "N": 256, "C": 128, "F": 128},
    logits=[],
)
def triangle_multiplication(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    direction: Direction = "outgoing",
    bias: Bias = True,
    eps: Epsilon = 1e-5,
) -> Tensor:
    """Update each pair from the products of the edges that close a triangle with it.

        x = LayerNorm(pair)
        a = pair_mask · sigmoid(x·w_a_gate + b_a_gate) · (x·w_a + b_a)        b likewise
        p[i,j] = Σ_k a[i,k]·b[j,k]  (outgoing)        Σ_k a[k,i]·b[k,j]  (incoming)
        update = sigmoid(x·w_gate + b_gate) · (LayerNorm_out(p)·w_out + b_out)

    The update is zero at padding. Other masked pairs still get theirs.
    """
    w, pair_mask = parameters, masks["pair_mask"]

    def layer(name: str) -> Linear:
        return Linear(w[f"w_{name}"], w.get(f"b_{name}"))

    x = Normalised(activations["pair"], real_pairs(pair_mask), w["norm_scale"], w["norm_bias"], eps)
    a, b = Gated(layer("a"), gate=layer("a_gate")), Gated(layer("b"), gate=layer("b_gate"))
    p = triangle_product(x, pair_mask, a=a, b=b, outgoing=direction == "outgoing")
    normalised = Normalised(p, x.real, w["out_norm_scale"], w["out_norm_bias"], eps)
    return gated_projection(x, normalised, gate=layer("gate"), out=layer("out"))
