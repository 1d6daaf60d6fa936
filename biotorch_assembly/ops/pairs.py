"""What the ops on a pair representation share: their signature and the meaning of padding."""

from torch import Tensor

from biotorch_assembly.compute.masking import zero_excluded
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.ops.signature import Spec, Tensors, signature


def real_pairs(pair_mask: Tensor) -> Tensor:
    """The pairs of two real residues. A residue is padding if its row and column are all False.

    Any other masked pair stays live, as upstream, where it feeds triangle attention's bias.
    """
    real = pair_mask.any(-1) | pair_mask.any(-2)
    return real[..., :, None] & real[..., None, :]


def normalise(x: Tensor, real: Tensor, parameters: Tensors, eps: float) -> Tensor:
    """The LayerNorm that opens a block, blind to whatever the padding holds."""
    x = zero_excluded(x, real)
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
