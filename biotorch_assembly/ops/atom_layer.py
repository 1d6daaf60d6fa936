"""One layer of ESMFold2's atom transformer: modulated attention over key slots, then SwiGLU."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import silu

from biotorch_assembly.compute.bands import band_attention, band_start, stretch
from biotorch_assembly.compute.deferred import Projection
from biotorch_assembly.compute.in_place import add_over, multiply_over, sigmoid_over, silu_over
from biotorch_assembly.compute.masking import keeps_all, zero_excluded, zero_over
from biotorch_assembly.compute.norms import rms_norm
from biotorch_assembly.compute.products import linear
from biotorch_assembly.compute.slots import keys_in_slots, slot_attention
from biotorch_assembly.compute.tiles import Box, Lookup, cut
from biotorch_assembly.compute.tiling import tiled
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
    scratch={"modulated": "B A C", "keys_and_values": "B A 2*H D", "slots": "128*H K"},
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
    keep_attention: bool = True,
) -> Tensors:
    """The layer's `hidden` and, if kept, its `attention`."""
    valid = masks["valid"]
    channels, heads, head_dim = parameters["w_q"].shape
    weights = {name: parameters[name].flatten(1) for name in LAYER.held_by("parameters")}
    weights["w_mod_in"], weights["w_mod"] = weights["w_mod"].split([2 * channels, 4 * channels], 1)
    per_atom = [activations[name] for name in ("atom", "condition", "rope_cos", "rope_sin")]

    def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return torch.addcmul(shift, rms_norm(x, eps), add_over(scale, 1))

    def by_head(y: Tensor, weight: Tensor) -> Tensor:
        return linear(y, weight).unflatten(-1, (heads, head_dim))

    def rotate(u: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = sin[:, :, None].chunk(2, -1)
        rolled = u.roll(head_dim // 2, -1)
        return multiply_over(u, cos[:, :, None]).addcmul_(rolled, torch.cat([-low, high], -1))

    def keys_and_values(
        w: Tensors, usable: Tensor, *payloads: Tensor
    ) -> tuple[Tensor, Tensor, Projection]:
        x, condition, cos, sin = (zero_excluded(tensor, usable) for tensor in payloads)
        y = modulate(x, *linear(silu(condition), w["w_mod_in"]).chunk(2, -1))
        return y, rotate(rms_norm(by_head(y, w["w_k"]), eps), cos, sin), Projection(y, w["w_v"])

    def attend(w: Tensors, *tile: Tensor) -> list[Tensor]:
        usable, y, atom, key_index, window_mask, keys, values, held, key_valid, *payloads = tile
        x, condition, cos, sin = (zero_excluded(tensor, usable) for tensor in payloads)
        scale = head_dim**-0.5
        q = rotate(rms_norm(by_head(y, w["w_q"]), eps), cos * scale, sin * scale)
        attend_to = _slots(atom, key_index.long(), window_mask, usable, key_valid, held, radius)
        mixed, attention = attend_to(q, keys, values.view(keys.shape), keep_weights=keep_attention)
        gate = sigmoid_over(linear(y, w["w_value_gate"]))
        gated = multiply_over(gate, mixed.reshape(gate.shape))

        gate1, shift2, scale2, gate2 = linear(silu(condition), w["w_mod"]).chunk(4, -1)
        x = torch.addcmul(x, gate1, linear(gated, w["w_attention_out"]))
        z = modulate(x, shift2, scale2)
        swiglu = multiply_over(silu_over(linear(z, w["w_ff_gate"])), linear(z, w["w_ff_up"]))
        hidden = zero_over(torch.addcmul(x, gate2, linear(swiglu, w["w_ff_out"])), usable)
        return [hidden, attention] if keep_attention and attention is not None else [hidden]

    def keys_read(box: Box) -> Tensor:
        own = cut(number.expand_as(valid), "ba", box)[..., None]
        index, kept = (cut(x, "ba", box) for x in (structure["key_index"], masks["window_mask"]))
        return keys_in_slots(index.long(), kept, own, len(number))

    number = torch.arange(valid.shape[1], device=valid.device)
    width = max(4 * channels, heads * structure["key_index"].shape[-1])
    by_atoms = partial(tiled, width=width, within={"ba": valid})
    y, k, v = by_atoms(
        "ba, ba, ba, ba, ba -> ba, ba, ba", keys_and_values, weights, valid, *per_atom
    )
    results = by_atoms(
        "ba, ba, a, ba, ba, bk, bk, k, b, ba, ba, ba, ba -> ba" + ", b.a" * keep_attention,
        attend,
        weights,
        valid,
        y,
        number,
        structure["key_index"],
        masks["window_mask"],
        k,
        v,
        number,
        valid,
        *per_atom,
        lookup=Lookup("k", keys_read),
    )
    return dict(zip(("hidden", "attention"), results, strict=False))


def _slots(
    atom: Tensor,
    key: Tensor,
    window_mask: Tensor,
    usable: Tensor,
    key_valid: Tensor,
    held: Tensor,
    radius: int,
) -> Callable[..., tuple[Tensor, Tensor | None]]:
    """The attention of some consecutive atoms over their allowed slots.

    `held` numbers the atoms whose keys are at hand: all, or at least those that the slots name.
    """
    atoms, slots = key_valid.shape[1], key.shape[2]
    reach = atoms if radius < 0 else min(radius, atoms)
    allowed = window_mask & usable[..., None]
    first = 0 if len(held) == atoms else int(held[0])
    is_unbroken = len(held) == atoms or int(held[-1]) - first + 1 == len(held)
    if is_unbroken and (start := band_start(key, allowed, atoms)) is not None:
        distance = torch.arange(start, start + slots, device=key.device).sub_(atom[0]).abs_()
        allowed &= distance <= reach
        allowed &= stretch(key_valid, start, len(atom) + slots - 1).unfold(1, slots, 1)
        return partial(band_attention, start=start - first, allowed=allowed)

    atom = atom[:, None]
    nearest = key.clamp((atom - reach).clamp_(min=0), (atom + reach).clamp_(max=atoms - 1))
    allowed &= nearest == key
    if not keeps_all(key_valid):
        allowed &= key_valid.gather(1, nearest.flatten(1)).view(key.shape)
    # A slot that is not allowed points at its own atom, so that it cannot widen a block's span.
    index = torch.where(allowed, nearest, atom)
    if len(held) < atoms:
        index = index - first if is_unbroken else torch.searchsorted(held, index.contiguous())
    return partial(slot_attention, index=index, allowed=allowed)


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
        activations, parameters, masks, structure, eps, radius, keep_attention=False
    )
    return results["hidden"]
