"""From an MSA to a pair update."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.deferred import Piece, Product, Projection
from biotorch_assembly.compute.masking import real_pairs, zero_over
from biotorch_assembly.compute.products import product
from biotorch_assembly.compute.tiling import tiled
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Epsilon, Spec, Tensors, signature
from biotorch_assembly.ops.pairs import normalise, pair_spec

OPENFOLD_COUNT_EPS = 1e-3

Average = Annotated[
    Literal["openfold", "boltz2", "esmfold2"],
    Field(description="Whose rule divides by the number of sequences."),
]
InputBias = Annotated[bool, Field(description="Whether `a` and `b` have biases.")]


@register_op(
    signature(
        activations={"msa": Spec("B S N Cm", padding="msa_mask")},
        parameters={
            "norm_scale": "Cm",
            "norm_bias": "Cm",
            "w_a": "Cm F",
            "w_b": "Cm F",
            "w_out": "F*F C",
            "b_out": "C",
        },
        masks={"msa_mask": "B S N", "pair_mask": "B N N"},
        outputs={"update": pair_spec("C")},
        scratch={"projections": "B S N 3*F"},
    ),
    when={("bias", True): signature(parameters={"b_a": "F", "b_b": "F"})},
    sizes={
        "batch": "B",
        "sequences": "S",
        "residues": "N",
        "msa_channels": "Cm",
        "channels": "C",
        "hidden_channels": "F",
    },
    source="AlphaFold 2, Algorithm 10",
    published={"B": 1, "S": 128, "N": 256, "Cm": 256, "F": 32, "C": 128},
)
def outer_product_mean(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    average: Average = "openfold",
    bias: InputBias = True,
    eps: Epsilon = 1e-5,
) -> Tensor:
    """Update each pair from the outer products of its two MSA columns.

        x = LayerNorm(msa)        a = msa_mask · (x·w_a + b_a)        b likewise
        o[i,j] = flatten(Σ_s a[s,i] ⊗ b[s,j])        n[i,j] = Σ_s msa_mask[s,i]·msa_mask[s,j]
        update = (o·w_out + b_out) / (n + 0.001)        (openfold)
        update = o·w_out / max(n, 1) + b_out            (boltz2)
        update = (o·w_out + b_out) / max(n, 1)          (esmfold2)

    `pair_mask` only tells the padding, which takes no part and where the update is zero. A real
    pair without a common sequence gets what its rule gives: with `openfold`, 1000·b_out.
    """
    real = real_pairs(masks["pair_mask"])
    msa = activations["msa"]
    msa_mask = masks["msa_mask"] & real.diagonal(dim1=1, dim2=2)[:, None]
    _, sequences, residues, msa_channels = msa.shape
    hidden, channels = parameters["w_a"].shape[1], len(parameters["b_out"])

    def columns(w: Tensors, msa: Tensor, keep: Tensor) -> list[Projection]:
        x = normalise(w, msa, keep, eps)
        return [Projection(x, w[f"w_{side}"], w.get(f"b_{side}"), keep) for side in "ab"]

    def outer_first(w: Tensors, _: Tensor, a: Tensor, b: Tensor) -> Piece:
        # With j innermost, the outer products of a row are one matrix, and need no reordering.
        outer = product(a.flatten(2).mT, b.flatten(2)).view(len(a), a.shape[2], hidden**2, -1)
        return Product(outer.mT, w["w_out"])

    def projection_first(w: Tensors, _: Tensor, a: Tensor, b: Tensor) -> Piece:
        w_out = w["w_out"].view(hidden, hidden, channels)
        projected = torch.einsum("bsgj,fgc->bsfjc", b, w_out).flatten(1, 2).flatten(2)
        return product(a.transpose(1, 2).flatten(2), projected).unflatten(2, (-1, channels))

    a, b = tiled(
        "bsi, bsi -> bsi, bsi",
        columns,
        parameters,
        msa,
        msa_mask,
        width=msa_channels,
        within={"bsi": msa_mask},
    )
    present = msa_mask.to(msa.dtype)
    count = present.mT @ present

    # The multiply-adds of either order, per pair and hidden channel. Projecting b counts twice,
    # since its result must be reordered. That result serves all i, which is then left uncut.
    if sequences * channels * (1 + 2 * hidden / residues) < hidden * (sequences + channels):
        order, i, width = projection_first, "I", channels * max(residues, sequences * hidden)
    else:
        order, i, width = outer_first, "i", max(hidden**2, channels) // 2 + 1
    (total,) = tiled(
        f"b{i}j, bS{i}, bS.j -> b{i}j",
        order,
        {"w_out": parameters["w_out"].contiguous()},
        count,
        a,
        b.mT.contiguous(),
        width=width,
        within={f"bS{i}": msa_mask, "bSj": msa_mask},
    )
    count = count[..., None]
    divisor = count + OPENFOLD_COUNT_EPS if average == "openfold" else count.clamp(min=1)
    if average == "boltz2":
        return zero_over(total.div_(divisor).add_(parameters["b_out"]), real)
    return zero_over(total.add_(parameters["b_out"]).div_(divisor), real)
