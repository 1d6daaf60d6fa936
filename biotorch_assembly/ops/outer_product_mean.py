"""From an MSA to a pair update."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.batched import batched_product
from biotorch_assembly.compute.deferred import Projection
from biotorch_assembly.compute.masking import zero_over
from biotorch_assembly.compute.tiling import tiled
from biotorch_assembly.ops.declaration import register_op
from biotorch_assembly.ops.pairs import PAIR_MASK, normalise, pair_spec, real_pairs
from biotorch_assembly.ops.signature import Epsilon, Spec, Tensors, signature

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
        masks={"msa_mask": Spec("B S N", short_axes="B S"), "pair_mask": PAIR_MASK},
        outputs={"update": pair_spec("C")},
        scratch={"projections": "B S N 2*F"},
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
    hidden = parameters["w_a"].shape[1]

    def columns(w: Tensors, msa: Tensor, keep: Tensor) -> list[Projection]:
        x = normalise(msa, keep, w, eps)
        return [Projection(x, w[f"w_{side}"], w.get(f"b_{side}"), keep) for side in "ab"]

    def project(w: Tensors, _: Tensor, a: Tensor, b: Tensor) -> Projection:
        outer = batched_product(a.flatten(2).mT, b.flatten(2))  # [B, i·F, j·F]
        outer = outer.view(len(a), -1, hidden, b.shape[2], hidden).transpose(2, 3)
        return Projection(outer.flatten(3), w["w_out"])

    width = msa.shape[-1]
    sides = tiled("bsi, bsi -> bsi, bsi", columns, parameters, msa, msa_mask, width=width)
    present = msa_mask.to(msa.dtype)
    count = present.mT @ present
    width = max(parameters["w_out"].shape) // 2 + 1
    (total,) = tiled("bij, b.i, b.j -> bij", project, parameters, count, *sides, width=width)
    count = count[..., None]
    divisor = count + OPENFOLD_COUNT_EPS if average == "openfold" else count.clamp(min=1)
    if average == "boltz2":
        return zero_over(total.div_(divisor).add_(parameters["b_out"]), real)
    return zero_over(total.add_(parameters["b_out"]).div_(divisor), real)
