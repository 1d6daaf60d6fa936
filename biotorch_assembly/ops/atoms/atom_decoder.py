"""From token features to a displacement per atom."""

from torch import Tensor

from biotorch_assembly.compute.layers import Linear
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.compute.pointwise import per_position
from biotorch_assembly.ops.atoms.atom_layer import (
    ATTENTION,
    EVEN_HEAD_DIM,
    LAYER,
    LAYER_SIZES,
    LOGITS,
    PUBLISHED,
    Radius,
    apply_layer,
    atom_spec,
)
from biotorch_assembly.ops.atoms.atom_tokens import BROADCAST, TOKEN_SIZES, token_broadcast
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Epsilon, Tensors, signature

READOUT = signature(
    activations={"atom": atom_spec("C")},
    parameters={"readout_scale": "C", "readout_bias": "C", "w_readout": "C 3"},
    masks={"valid": "B A"},
    outputs={"position_update": atom_spec("3")},
)


@register_op(
    READOUT,
    sizes={"batch": "B", "atoms": "A", "channels": "C"},
    source="ESMFold2, the output of the atom decoder",
    published=PUBLISHED,
)
def atom_readout(
    activations: Tensors, parameters: Tensors, masks: Tensors, eps: Epsilon = 1e-5
) -> Tensor:
    """Read a displacement off each atom's features.

        position_update = (LayerNorm(atom)·readout_scale + readout_bias) · w_readout

    It is zero at invalid atoms.
    """

    def read_out(w: Tensors, atom: Tensor) -> Tensor:
        return Linear(w["w_readout"])(layer_norm(atom, w["readout_scale"], w["readout_bias"], eps))

    return per_position(read_out, parameters, masks["valid"], activations["atom"])[0]


def _decode(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    structure: Tensors,
    eps: float,
    radius: int,
    on_path: bool = True,
) -> dict[str, Tensor]:
    update, usable = token_broadcast(activations, parameters, masks, structure)
    activations = {**activations, "atom": activations["atom"] + update}
    masks = {**masks, "valid": usable}
    layer = apply_layer(activations, parameters, masks, structure, eps, radius, on_path=on_path)
    position_update = atom_readout({"atom": layer["hidden"]}, parameters, masks, eps)
    return {**layer, "position_update": position_update}


@register_op(
    LAYER
    | BROADCAST
    | signature(outputs={"attention": ATTENTION}, scratch={"x": "B A 2*C"})
    | READOUT,
    sizes=LAYER_SIZES | TOKEN_SIZES,
    even=EVEN_HEAD_DIM,
    source="ESMFold2, the atom decoder with one layer",
    with_extras=_decode,
    published=PUBLISHED,
    logits=LOGITS,
)
def esmfold2_atom_attention_decoder(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    structure: Tensors,
    eps: Epsilon = 1e-5,
    radius: Radius = -1,
) -> dict[str, Tensor]:
    """Decode token features into atom displacements through one layer of local attention.

        update, usable    = token_broadcast(token)
        hidden, attention = atom_attention_layer(atom + update), with usable as its valid
        position_update   = atom_readout(hidden), likewise

    One `eps` serves every norm. An unusable atom's three outputs are zero. A usable atom with no
    allowed slot has zero attention and still goes through the transition and the readout.
    """
    return _decode(activations, parameters, masks, structure, eps, radius, on_path=False)
