"""Glue between steps: ops that treat each position alone, over any leading axes."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor
from torch.nn.functional import threshold

from biotorch_assembly.compute import norms, products
from biotorch_assembly.compute.masking import zero_excluded
from biotorch_assembly.compute.tiling import tiled
from biotorch_assembly.ops.declaration import register_op
from biotorch_assembly.ops.signature import Bias, Epsilon, Spec, Tensors, biases, signature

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

    def project(x: Tensor) -> Tensor:
        x = products.linear(x, parameters["w"], biases(parameters, bias)("b"))
        # Unlike relu, threshold keeps its input for the gradient, so callers may edit the output.
        return threshold(x, 0, 0) if activation == "relu" else x

    return _per_position(project, activations["input"], masks["mask"], max(parameters["w"].shape))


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

    def normalise(x: Tensor) -> Tensor:
        return norms.layer_norm(x, parameters["norm_scale"], parameters["norm_bias"], eps)

    x = activations["input"]
    return _per_position(normalise, x, masks["mask"], x.shape[-1])


def _per_position(
    function: Callable[[Tensor], Tensor], x: Tensor, mask: Tensor, width: int
) -> Tensor:
    def masked(x: Tensor, mask: Tensor) -> Tensor:
        return zero_excluded(function(zero_excluded(x, mask)), mask)

    axes = "abcdefgh"[: mask.ndim]
    return tiled(f"{axes}, {axes} -> {axes}", masked, x, mask, width=width)[0]
