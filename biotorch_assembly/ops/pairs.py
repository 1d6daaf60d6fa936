"""What the ops on a pair representation share: their signature and the meaning of padding."""

from torch import Tensor

from biotorch_assembly.compute.masking import any_kept, keeps_all, zero_for_backward
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.ops.signature import Spec, Tensors, signature


def real_pairs(pair_mask: Tensor) -> Tensor:
    """The pairs of two real residues. A residue is padding if its row and column are all False.

    Any other masked pair stays live, as upstream, where it feeds triangle attention's bias.
    """
    if keeps_all(pair_mask):
        return pair_mask
    real = any_kept(pair_mask, -1) | any_kept(pair_mask, -2)
    return real[..., :, None] & real[..., None, :]


def normalise(parameters: Tensors, x: Tensor, real: Tensor, eps: float) -> Tensor:
    """The LayerNorm that opens a block. Whatever follows from its padding must be zeroed."""
    x = zero_for_backward(x, real)
    return layer_norm(x, parameters["norm_scale"], parameters["norm_bias"], eps)


def pair_spec(channels: str) -> Spec:
    return Spec(f"B N N {channels}", padding="pair_mask")


PAIR_MASK = Spec("B N N", real=real_pairs)
PAIR_UPDATE = signature(
    activations={"pair": pair_spec("C")},
    parameters={"norm_scale": "C", "norm_bias": "C"},
    masks={"pair_mask": PAIR_MASK},
    outputs={"update": pair_spec("C")},
)
PAIR_SIZES = {"batch": "B", "residues": "N", "channels": "C"}
