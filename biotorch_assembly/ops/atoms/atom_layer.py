"""One layer of ESMFold2's atom transformer: modulated attention over key slots, then SwiGLU."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import silu

from biotorch_assembly.compute.layers import Linear
from biotorch_assembly.compute.norms import rms_norm
from biotorch_assembly.compute.pointwise import per_position
from biotorch_assembly.compute.slots import slot_attention
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Epsilon, Options, Spec, Tensors, signature

Radius = Annotated[
    int, Field(description="The largest distance in atom index to a key; negative for no limit.")
]


def atom_spec(channels: str) -> Spec:
    return Spec(f"B A {channels}", padding="valid")


def _window(options: Options) -> Options | None:
    return {"source": "window", "radius": options["radius"]} if options["radius"] >= 0 else None


LAYER = signature(
    activations={
        "atom": atom_spec("C"),
        "condition": atom_spec("Cc"),
        "rope_cos": atom_spec("D"),
        "rope_sin": atom_spec("D"),
    },
    parameters={
        "w_mod": "Cc 6*C",
        "w_q": "C H D",
        "w_k": "C H D",
        "w_v": "C H D",
        "w_value_gate": "C H D",
        "w_attention_out": "H*D C",
        "w_ff_gate": "C F",
        "w_ff_up": "C F",
        "w_ff_out": "F C",
    },
    masks={"valid": "B A", "window_mask": "B A K"},
    structure={
        "key_index": Spec(
            "B A K",
            into="A",
            default=_window,
            if_absent="For a sliding window, set its radius: ESMFold2 uses radius=64.",
        )
    },
    outputs={"hidden": atom_spec("C")},
    scratch={"modulated": "B A C", "q_k_v_and_mixed": "B A 4*H D", "slots": "128*H K"},
)
ATTENTION = Spec("B H A K", softmax=3, title="Atom windows")
LAYER_SIZES = {
    "batch": "B",
    "atoms": "A",
    "slots": "K",
    "channels": "C",
    "condition_channels": "Cc",
    "heads": "H",
    "head_dim": "D",
    "hidden_channels": "F",
}
PUBLISHED = {"B": 1, "A": 2048, "K": 129, "N": 256}
PUBLISHED |= {"C": 128, "Cc": 128, "Ct": 768, "H": 4, "D": 32, "F": 256}
# Queries and keys are normalised, so only the rotation can scale their product.
LOGITS = ["rope_cos", "rope_sin"]
EVEN_HEAD_DIM = {"D": "rotary embedding pairs channel d with d + D/2"}


def apply_layer(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    structure: Tensors,
    eps: float,
    radius: int,
    keep_weights: bool = True,
    on_path: bool = True,
) -> Tensors:
    """The layer's `hidden` and, if kept, its `attention`."""
    channels, _, head_dim = parameters["w_q"].shape

    def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return torch.addcmul(shift, rms_norm(x, eps), scale + 1)

    def rotate(u: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = sin[:, :, None].chunk(2, -1)
        return torch.addcmul(
            u * cos[:, :, None], u.roll(head_dim // 2, -1), torch.cat([-low, high], -1)
        )

    def before(
        w: Tensors, atom: Tensor, condition: Tensor, cos: Tensor, sin: Tensor
    ) -> list[Tensor]:
        shift1, scale1 = Linear(w["w_mod_1"])(silu(condition)).chunk(2, -1)
        y = modulate(atom, shift1, scale1)
        q, k, v = (Linear(w[name]).by_head(y) for name in ("w_q", "w_k", "w_v"))
        q = rotate(rms_norm(q, eps), cos * head_dim**-0.5, sin * head_dim**-0.5)
        return [y, q, rotate(rms_norm(k, eps), cos, sin), v]

    def after(w: Tensors, atom: Tensor, condition: Tensor, y: Tensor, mixed: Tensor) -> Tensor:
        gate1, shift2, scale2, gate2 = Linear(w["w_mod_2"])(silu(condition)).chunk(4, -1)
        gated = Linear(w["w_value_gate"]).gating(y, mixed).flatten(2)
        x = torch.addcmul(atom, gate1, Linear(w["w_attention_out"])(gated))
        z = modulate(x, shift2, scale2)
        swiglu = Linear(w["w_ff_up"]).swiglu(z, gate=Linear(w["w_ff_gate"]))
        return torch.addcmul(x, gate2, Linear(w["w_ff_out"])(swiglu))

    w = {name: parameters[name] for name in LAYER.held_by("parameters")}
    w["w_mod_1"], w["w_mod_2"] = w.pop("w_mod").split([2 * channels, 4 * channels], 1)
    valid, inputs = masks["valid"], (activations["atom"], activations["condition"])
    y, *qkv = per_position(
        before, w, valid, *inputs, activations["rope_cos"], activations["rope_sin"]
    )
    mixed, *attention = slot_attention(
        *qkv,
        index=structure["key_index"],
        mask=masks["window_mask"],
        valid=valid,
        radius=radius,
        keep_weights=keep_weights,
        on_path=on_path,
    )
    del qkv
    (hidden,) = per_position(after, w, valid, *inputs, y, mixed)
    return dict(zip(("hidden", "attention"), (hidden, *attention), strict=False))


@register_op(
    LAYER | signature(extras={"attention": ATTENTION}),
    sizes=LAYER_SIZES,
    even=EVEN_HEAD_DIM,
    source="ESMFold2, a layer of the atom encoder and decoder",
    with_extras=apply_layer,
    published=PUBLISHED,
    logits=LOGITS,
)
def atom_attention_layer(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    structure: Tensors,
    eps: Epsilon = 1e-6,
    radius: Radius = -1,
) -> Tensor:
    """One atom transformer layer: attention over each atom's key slots, then a transition.

        shift1, scale1, gate1, shift2, scale2, gate2 = split6(silu(condition)·w_mod)
        y = rms(atom)·(1 + scale1) + shift1                rms(x) = x / sqrt(mean(x²) + eps)
        q, k, v = rotate(rms(y·w_q)), rotate(rms(y·w_k)), y·w_v
        rotate(u) = u·rope_cos + concat(-u[D/2:], u[:D/2])·rope_sin
        attention[h,a] = softmax over allowed slots of q[a,h]·k[key_index[a],h] / sqrt(D)
        x = atom + gate1 · flatten_h(
            sigmoid(y·w_value_gate) · Σ attention·v[key_index]) · w_attention_out
        z = rms(x)·(1 + scale2) + shift2
        hidden = x + gate2 · (silu(z·w_ff_gate) · z·w_ff_up) · w_ff_out

    A slot is allowed if `window_mask` keeps it, its index is in range and within `radius`, and both
    atoms are valid. Indices may be in any order, and each repeat is its own softmax entry.
    `hidden` includes the residuals and is zero at invalid atoms.
    """
    results = apply_layer(
        activations, parameters, masks, structure, eps, radius, keep_weights=False
    )
    return results["hidden"]
