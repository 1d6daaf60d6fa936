"""Glue between steps: ops that treat each position alone, over any leading axes."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor
from torch.nn.functional import threshold

from biotorch_assembly.compute import layers, norms
from biotorch_assembly.compute.pointwise import per_position
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Bias, Epsilon, Spec, Tensors, signature

POINTWISE = signature(activations={"input": Spec("... C", padding="mask")}, masks={"mask": "..."})

Activation = Annotated[Literal["none", "relu"], Field(description="Applied to the result.")]


@register_op(
    POINTWISE
    | signature(parameters={"w": "C Co"}, outputs={"output": Spec("... Co", padding="mask")}),
    when={("bias", True): signature(parameters={"b": "Co"})},
    sizes={"channels": "C", "output_channels": "Co"},
)
def linear(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    activation: Activation = "none",
    bias: Bias = True,
) -> Tensor:
    """Project the channels of each position.

        output = activation(input·w + b)

    It is zero where `mask` is False.
    """

    def project(w: Tensors, x: Tensor) -> Tensor:
        x = layers.Linear(w["w"], w.get("b"))(x)
        # Unlike relu, threshold keeps its input for the gradient, so callers may edit the output.
        return threshold(x, 0, 0) if activation == "relu" else x

    return per_position(project, parameters, masks["mask"], activations["input"])[0]


@register_op(
    POINTWISE
    | signature(
        parameters={"norm_scale": "C", "norm_bias": "C"},
        outputs={"output": Spec("... C", padding="mask")},
    ),
    sizes={"channels": "C"},
)
def layer_norm(
    activations: Tensors, parameters: Tensors, masks: Tensors, eps: Epsilon = 1e-5
) -> Tensor:
    """Normalise the channels of each position.

        output = (input - mean) / sqrt(variance + eps) · norm_scale + norm_bias

    The variance is the population's. The output is zero where `mask` is False.
    """

    def normalise(w: Tensors, x: Tensor) -> Tensor:
        return norms.layer_norm(x, w["norm_scale"], w["norm_bias"], eps)

    return per_position(normalise, parameters, masks["mask"], activations["input"])[0]
