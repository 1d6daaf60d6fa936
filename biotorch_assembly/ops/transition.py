"""The feed-forward layer of a pair block."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.deferred import Projection
from biotorch_assembly.compute.in_place import multiply_over, relu_over, silu_over
from biotorch_assembly.compute.masking import real_pairs
from biotorch_assembly.compute.products import linear
from biotorch_assembly.compute.tiling import tiled
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Bias, Epsilon, Tensors, signature
from biotorch_assembly.ops.pairs import PAIR_SIZES, PAIR_UPDATE, normalise

Activation = Annotated[Literal["relu", "swiglu"], Field(description="The hidden non-linearity.")]


@register_op(
    PAIR_UPDATE | signature(parameters={"w_up": "C F", "w_out": "F C"}),
    when={
        ("activation", "swiglu"): signature(parameters={"w_gate": "C F"}),
        ("bias", True): signature(parameters={"b_up": "F", "b_out": "C"}),
    },
    sizes=PAIR_SIZES | {"hidden_channels": "F"},
    source="AlphaFold 2, Algorithm 15; AlphaFold 3, Algorithm 11",
    published={"B": 1, "N": 256, "C": 128, "F": 512},
)
def transition(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    activation: Activation = "relu",
    bias: Bias = True,
    eps: Epsilon = 1e-5,
) -> Tensor:
    """A two-layer network applied to each pair.

        x = LayerNorm(pair)        up = x·w_up + b_up
        update = relu(up) · w_out + b_out                      (relu)
        update = (silu(x·w_gate) · up) · w_out + b_out         (swiglu)

    The mask only tells the padding, where the update is zero.
    """

    def feed_forward(w: Tensors, pair: Tensor, real: Tensor) -> Projection:
        x = normalise(w, pair, real, eps)
        up = linear(x, w["w_up"], w.get("b_up"))
        if activation == "relu":
            hidden = relu_over(up)
        else:
            hidden = multiply_over(up, silu_over(linear(x, w["w_gate"])))
        return Projection(hidden, w["w_out"], w.get("b_out"), real)

    pair, real = activations["pair"], real_pairs(masks["pair_mask"])
    width = max(parameters["w_up"].shape)
    pattern, within = "bij, bij -> bij", {"bij": real}
    return tiled(pattern, feed_forward, parameters, pair, real, width=width, within=within)[0]
