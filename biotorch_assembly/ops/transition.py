"""The feed-forward layer of a pair block."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor
from torch.nn.functional import silu

from biotorch_assembly.compute.products import last_linear, linear
from biotorch_assembly.compute.tiling import Piece, tiled
from biotorch_assembly.ops.declaration import register_op
from biotorch_assembly.ops.pairs import PAIR_SIZES, PAIR_UPDATE, normalise, real_pairs
from biotorch_assembly.ops.signature import Bias, Epsilon, Tensors, biases, signature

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
    b = biases(parameters, bias)

    def feed_forward(pair: Tensor, real: Tensor) -> Piece:
        x = normalise(pair, real, parameters, eps)
        up = linear(x, parameters["w_up"], b("b_up"))
        if activation == "relu":
            hidden = up.relu_()
        else:
            hidden = up.mul_(silu(linear(x, parameters["w_gate"]), inplace=True))
        return last_linear(hidden, parameters["w_out"], b("b_out"), real)

    real, width = real_pairs(masks["pair_mask"]), max(parameters["w_up"].shape)
    return tiled("bij, bij -> bij", feed_forward, activations["pair"], real, width=width)[0]
