"""What the ops on a pair representation share: their signature and their first norm."""

from torch import Tensor

from biotorch_assembly.compute.masking import zero_for_backward, zero_over
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.ops.declare.signature import Spec, Tensors, signature


def normalise(parameters: Tensors, x: Tensor, real: Tensor, eps: float) -> Tensor:
    """The LayerNorm that opens a block. Whatever follows from its padding must be zeroed."""
    x = zero_for_backward(x, real)
    return layer_norm(x, parameters["norm_scale"], parameters["norm_bias"], eps)


def normalise_and_zero(parameters: Tensors, x: Tensor, real: Tensor, eps: float) -> Tensor:
    """`normalise`, with zeros at padding: attention mixes positions, and would spread a NaN."""
    return zero_over(normalise(parameters, x, real, eps), real)


def pair_spec(channels: str) -> Spec:
    return Spec(f"B N N {channels}", padding="pair_mask")


PAIR_UPDATE = signature(
    activations={"pair": pair_spec("C")},
    parameters={"norm_scale": "C", "norm_bias": "C"},
    masks={"pair_mask": "B N N"},
    outputs={"update": pair_spec("C")},
)
PAIR_SIZES = {"batch": "B", "residues": "N", "channels": "C"}
