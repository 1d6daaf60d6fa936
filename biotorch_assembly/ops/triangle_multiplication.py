"""Update each pair from the other two edges of every triangle, by multiplication."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.deferred import Deferred
from biotorch_assembly.compute.in_place import multiply_over, sigmoid_over
from biotorch_assembly.compute.masking import zero_over
from biotorch_assembly.compute.norms import standardised_columns
from biotorch_assembly.compute.products import linear, linear_channels_first
from biotorch_assembly.compute.tiling import tiled
from biotorch_assembly.ops.declaration import register_op
from biotorch_assembly.ops.pairs import PAIR_SIZES, PAIR_UPDATE, normalise, real_pairs
from biotorch_assembly.ops.signature import Bias, Epsilon, Tensors, signature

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
    width = max(parameters["w_a"].shape)

    def edges(w: Tensors, pair: Tensor, real: Tensor, pair_mask: Tensor) -> list[Tensor]:
        x = normalise(pair, real, w, eps)

        def edge(name: str) -> Tensor:
            gate = linear_channels_first(x, w[f"w_{name}_gate"], w.get(f"b_{name}_gate"))
            value = linear_channels_first(x, w[f"w_{name}"], w.get(f"b_{name}"))
            return zero_over(multiply_over(value, sigmoid_over(gate)), pair_mask[None])

        return [edge("a"), edge("b")]

    def triangles(_: Tensors, a: Tensor, b: Tensor) -> Deferred:
        return Deferred(a, b.mT) if direction == "outgoing" else Deferred(a.mT, b)

    def project(w: Tensors, pair: Tensor, real: Tensor, product: Tensor) -> Tensor:
        p = standardised_columns(product, eps).movedim(0, -1)
        # The norm's scale and bias go into the projection, which is far smaller than the tile.
        w_out = w["out_norm_scale"][:, None] * w["w_out"]
        b_out = w["out_norm_bias"] @ w["w_out"] + w.get("b_out", 0)
        gate = sigmoid_over(linear(normalise(pair, real, w, eps), w["w_gate"], w.get("b_gate")))
        return zero_over(multiply_over(linear(p, w_out, b_out), gate), real)

    a, b = tiled(
        "bij, bij, bij -> .bij, .bij", edges, parameters, pair, real, pair_mask, width=width
    )
    # The product takes the place of a, and the update that of b: fresh memory is slow to touch.
    positions = pair_mask[0].numel()
    (p,) = tiled("fb, fb -> fb", triangles, {}, a, b, width=positions, at_least=2, spare=a)
    pattern = "bij, bij, .bij -> bij"
    return tiled(pattern, project, parameters, pair, real, p, width=width, spare=b)[0]
