"""What the ops on a pair representation share."""

from biotorch_assembly.ops.declare.signature import Spec, signature


def pair_spec(channels: str) -> Spec:
    return Spec(f"B N N {channels}", padding="pair_mask")


PAIR_UPDATE = signature(
    activations={"pair": pair_spec("C")},
    masks={"pair_mask": "B N N"},
    outputs={"update": pair_spec("C")},
)
PAIR_SIZES = {"batch": "B", "residues": "N", "channels": "C"}
