"""Update each pair from the other two edges of every triangle, by multiplication."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.deferred import Gated, Product
from biotorch_assembly.compute.in_place import sigmoid_over
from biotorch_assembly.compute.masking import real_pairs
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.compute.products import linear
from biotorch_assembly.compute.tiling import once_if_small, tiled
from biotorch_assembly.compute.transposes import channels_first, channels_last
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Bias, Epsilon, Tensors, signature
from biotorch_assembly.ops.pairs import PAIR_SIZES, PAIR_UPDATE, normalise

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
    pair, normalised = once_if_small(partial(normalise, eps=eps), parameters, pair, real)

    def edges(w: Tensors, pair: Tensor, real: Tensor, pair_mask: Tensor) -> list[Tensor]:
        x = normalised(w, pair, real)

        def edge(name: str) -> Tensor:
            value, gate = (linear(x, w[f"w_{n}"], w.get(f"b_{n}")) for n in (name, f"{name}_gate"))
            return channels_first(Gated(value, sigmoid_over(gate), pair_mask).compute())

        return [edge("a"), edge("b")]

    def triangles(_: Tensors, a: Tensor, b: Tensor) -> Product:
        return Product(a, b.mT) if direction == "outgoing" else Product(a.mT, b)

    def project(w: Tensors, pair: Tensor, real: Tensor, p: Tensor) -> Gated:
        gate = sigmoid_over(linear(normalised(w, pair, real), w["w_gate"], w.get("b_gate")))
        p = layer_norm(channels_last(p), w["out_norm_scale"], w["out_norm_bias"], eps)
        return Gated(linear(p, w["w_out"], w.get("b_out")), gate, real)

    by_pairs = partial(tiled, width=2 * max(parameters["w_a"].shape), within={"bij": real})
    a, b = by_pairs("bij, bij, bij -> .bij, .bij", edges, parameters, pair, real, pair_mask)
    # The product takes the place of a, and the update that of b: fresh memory is slow to touch.
    by_channels = partial(tiled, width=real[0].numel(), at_least=2, within={"bIJ": real})
    (p,) = by_channels("fbIJ, fbIJ -> fbIJ", triangles, {}, a, b, spare=a)
    return by_pairs("bij, bij, .bij -> bij", project, parameters, pair, real, p, spare=b)[0]
