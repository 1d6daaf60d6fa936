"""From an MSA to a pair update."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.masking import real_pairs, real_residues
from biotorch_assembly.compute.outer import outer_projection
from biotorch_assembly.compute.pointwise import project
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Epsilon, Spec, Tensors, signature
from biotorch_assembly.ops.pair.shared import pair_spec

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
    p, msa, pair_mask = parameters, activations["msa"], masks["pair_mask"]
    msa_mask = masks["msa_mask"] & real_residues(pair_mask)[:, None]
    x = Normalised(msa, msa_mask, p["norm_scale"], p["norm_bias"], eps)
    a, b = project(x, Linear(p["w_a"], p.get("b_a")), Linear(p["w_b"], p.get("b_b")))
    present = msa_mask.to(msa.dtype)
    n = present.mT @ present
    return outer_projection(
        a,
        b,
        msa_mask,
        out=Linear(p["w_out"], p["b_out"]),
        divisor=n + OPENFOLD_COUNT_EPS if average == "openfold" else n.clamp(min=1),
        divide_bias=average != "boltz2",
        real=real_pairs(pair_mask),
    )
