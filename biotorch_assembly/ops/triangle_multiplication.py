"""Update each pair from the other two edges of every triangle, by multiplication."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.masking import keeps_all, zero_excluded
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.compute.products import linear, linear_channels_first
from biotorch_assembly.compute.tiling import tiled
from biotorch_assembly.ops.declaration import register_op
from biotorch_assembly.ops.pairs import PAIR_SIZES, PAIR_UPDATE, normalise, real_pairs
from biotorch_assembly.ops.signature import Bias, Epsilon, Tensors, biases, signature

Direction = Annotated[
    Literal["outgoing", "incoming"], Field(description="Which two edges of a triangle are read.")
]


@register_op(
    PAIR_UPDATE
    | signature(
        parameters={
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
    pair, pair_mask = activations["pair"], masks["pair_mask"]
    real = real_pairs(pair_mask)
    b = biases(parameters, bias)
    width = max(parameters["w_a"].shape)

    def edges(pair: Tensor, real: Tensor, pair_mask: Tensor) -> list[Tensor]:
        x = normalise(pair, real, parameters, eps)

        def edge(name: str) -> Tensor:
            gate = linear_channels_first(x, parameters[f"w_{name}_gate"], b(f"b_{name}_gate"))
            value = linear_channels_first(x, parameters[f"w_{name}"], b(f"b_{name}"))
            value = value.mul_(gate.sigmoid_())
            return value if keeps_all(pair_mask) else value.mul_(pair_mask.to(x.dtype))

        return [edge("a"), edge("b")]

    def triangles(left: Tensor, right: Tensor) -> Tensor:
        return left @ right.mT if direction == "outgoing" else left.mT @ right

    def project(pair: Tensor, real: Tensor, product: Tensor) -> Tensor:
        p = product.movedim(0, -1)
        p = layer_norm(p, parameters["out_norm_scale"], parameters["out_norm_bias"], eps)
        gate = linear(
            normalise(pair, real, parameters, eps), parameters["w_gate"], b("b_gate")
        ).sigmoid_()
        return zero_excluded(linear(p, parameters["w_out"], b("b_out")).mul_(gate), real)

    sides = tiled("bij, bij, bij -> .bij, .bij", edges, pair, real, pair_mask, width=width)
    (product,) = tiled("fb, fb -> fb", triangles, *sides, width=pair_mask[0].numel(), at_least=2)
    del sides
    return tiled("bij, bij, .bij -> bij", project, pair, real, product, width=width)[0]
