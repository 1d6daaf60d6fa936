"""One layer of ESMFold2's atom transformer: modulated attention over key slots, then SwiGLU."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import silu

from biotorch_assembly.compute.in_place import multiply_over, sigmoid_over, silu_over
from biotorch_assembly.compute.masking import keeps_all, zero_excluded, zero_over
from biotorch_assembly.compute.norms import rms_norm
from biotorch_assembly.compute.products import linear
from biotorch_assembly.compute.slots import slot_attention
from biotorch_assembly.compute.tiling import tiled
from biotorch_assembly.ops.declaration import register_op
from biotorch_assembly.ops.signature import Epsilon, Options, Spec, Tensors, signature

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
    scratch={"modulated": "B A C", "keys_and_values": "B A 2*H D", "slots": "128*H K"},
)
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
    keep_attention: bool = True,
) -> Tensors:
    """The layer's `hidden` and, if kept, its `attention`."""
    valid = masks["valid"]
    batch, atoms = valid.shape
    channels, heads, head_dim = parameters["w_q"].shape
    weights = {name: parameters[name].flatten(1) for name in LAYER.held_by("parameters")}
    weights["w_mod_in"], weights["w_mod"] = weights["w_mod"].split([2 * channels, 4 * channels], 1)
    per_atom = [activations[name] for name in ("atom", "condition", "rope_cos", "rope_sin")]

    def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return torch.addcmul(shift, rms_norm(x, eps), 1 + scale)

    def by_head(x: Tensor) -> Tensor:
        return x.unflatten(-1, (heads, head_dim)).movedim(2, 0)  # [H,B,A,D]

    def rotate(u: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = sin.chunk(2, -1)
        return (u * cos).addcmul_(u.roll(head_dim // 2, -1), torch.cat([-low, high], -1))

    def keys_and_values(w: Tensors, *tile: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, condition, cos, sin = (zero_excluded(tensor, tile[4]) for tensor in tile[:4])
        y = modulate(x, *linear(silu(condition), w["w_mod_in"]).chunk(2, -1))
        return (
            y,
            rotate(rms_norm(by_head(linear(y, w["w_k"])), eps), cos, sin),
            by_head(linear(y, w["w_v"])),
        )

    y, k, v = tiled(
        "ba, ba, ba, ba, ba -> ba, .ba, .ba",
        keys_and_values,
        weights,
        *per_atom,
        valid,
        width=max(2 * channels, heads * head_dim),
    )
    key_valid = valid.flatten()

    def attend(w: Tensors, *tile: Tensor) -> list[Tensor]:
        usable, y, row, key_index, window_mask = tile[4:]
        x, condition, cos, sin = (zero_excluded(tensor, usable) for tensor in tile[:4])
        gate1, shift2, scale2, gate2 = linear(silu(condition), w["w_mod"]).chunk(4, -1)

        key_row, allowed = _allowed_slots(row, key_index, window_mask, key_valid, atoms, radius)
        q = rotate(rms_norm(by_head(linear(y, w["w_q"])), eps), cos, sin).mul_(head_dim**-0.5)
        mixed, attention = slot_attention(
            q.flatten(1, 2), w["keys"], w["values"], key_row, allowed, keep_attention
        )
        gate = sigmoid_over(linear(y, w["w_value_gate"])).unflatten(-1, (heads, head_dim))
        gated = multiply_over(gate, mixed.unflatten(1, usable.shape).movedim(0, 2)).flatten(2)
        x = torch.addcmul(x, gate1, linear(gated, w["w_attention_out"]))

        z = modulate(x, shift2, scale2)
        swiglu = multiply_over(silu_over(linear(z, w["w_ff_gate"])), linear(z, w["w_ff_up"]))
        hidden = torch.addcmul(x, gate2, linear(swiglu, w["w_ff_out"]))
        results = [zero_over(hidden, usable)]
        if keep_attention and attention is not None:
            results.append(attention.unflatten(1, usable.shape).transpose(0, 1))
        return results

    results = tiled(
        "ba, ba, ba, ba, ba, ba, ba, ba, ba -> ba" + ", b.a" * keep_attention,
        attend,
        weights | {"keys": k.flatten(1, 2), "values": v.flatten(1, 2)},
        *per_atom,
        valid,
        y,
        torch.arange(batch * atoms, device=valid.device).view(batch, atoms),
        structure["key_index"],
        masks["window_mask"],
        width=max(4 * channels, heads * structure["key_index"].shape[-1]),
    )
    return dict(zip(("hidden", "attention"), results, strict=False))


def _allowed_slots(
    row: Tensor, key_index: Tensor, window_mask: Tensor, valid: Tensor, atoms: int, radius: int
) -> tuple[Tensor, Tensor]:
    """Each slot's key as a row of the flattened [B·A] atoms, and whether it is allowed: [P,K]."""
    row, key_index = row.reshape(-1, 1), key_index.flatten(0, 1).long()
    atom = row % atoms
    reach = atoms if radius < 0 else min(radius, atoms)
    nearest = key_index.clamp((atom - reach).clamp_(min=0), (atom + reach).clamp_(max=atoms - 1))
    allowed = (nearest == key_index) & window_mask.flatten(0, 1)
    key_row = nearest.add_(row - atom)
    if not keeps_all(valid):
        allowed &= valid[row] & valid.take(key_row)
    # A slot that is not allowed points at its own atom, so that it cannot widen a block's span.
    return torch.where(allowed, key_row, row), allowed


@register_op(
    LAYER | signature(extras={"attention": "B H A K"}),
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
        activations, parameters, masks, structure, eps, radius, keep_attention=False
    )
    return results["hidden"]
