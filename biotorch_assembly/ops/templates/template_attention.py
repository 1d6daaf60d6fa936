"""Each residue pair reads its templates, by attention or by their mean."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.layers import Linear
from biotorch_assembly.compute.stacks import few_key_attention, pooled_projection
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Spec, Tensors, signature
from biotorch_assembly.ops.pair.shared import pair_spec

TEMPLATES = signature(
    activations={"template": Spec("B T N N Ct", padding="template_mask")},
    masks={"template_mask": "B T N N", "pair_mask": "B N N"},
    outputs={"update": pair_spec("Cq")},
)
ATTENTION = signature(
    activations={"query": pair_spec("Cq")},
    parameters={
        "w_q": "Cq H D",
        "w_k": "Ct H D",
        "w_v": "Ct H V",
        "w_out": "H*V Cq",
        "b_out": "Cq",
    },
    outputs={"weights": Spec("B N N H T", softmax=4, title="Template attention")},
)
MEAN = signature(
    parameters={"w_mean": "Ct Cq", "b_mean": "Cq"},
    outputs={"weights": Spec("B T N N", softmax=1, title="Template shares")},
)
SIZES = {
    "batch": "B",
    "residues": "N",
    "templates": "T",
    "channels": "Cq",
    "template_channels": "Ct",
    "heads": "H",
    "head_dim": "D",
    "value_dim": "V",
}
PUBLISHED = {"B": 1, "N": 256, "T": 4, "Cq": 128, "Ct": 64, "H": 4, "D": 16, "V": 16}

Mode = Annotated[Literal["attention", "mean"], Field(description="How templates are combined.")]
MeanEpsilon = Annotated[float, Field(ge=0, description="Added to the count in mean mode.")]


def _combine(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    mode: str = "attention",
    mean_eps: float = 0,
    on_path: bool = True,
) -> Tensors:
    p, template = parameters, activations["template"]
    usable = masks["template_mask"] & masks["pair_mask"][:, None]
    if mode == "attention":
        update, weights = few_key_attention(
            activations["query"],
            template,
            usable,
            q=p["w_q"],
            k=p["w_k"],
            v=p["w_v"],
            out=Linear(p["w_out"], p["b_out"]),
            on_path=on_path,
        )
    else:
        present = usable.to(template.dtype)
        share = (present.sum(1).clamp(min=1) + mean_eps).reciprocal()
        update = pooled_projection(template, usable, share, out=Linear(p["w_mean"], p["b_mean"]))
        weights = present.mul_(share[:, None]).contiguous()
    return {"update": update, "weights": weights}


@register_op(
    TEMPLATES | ATTENTION,
    sizes=SIZES,
    source="AlphaFold 2, Algorithm 17",
    with_extras=_combine,
    published=PUBLISHED,
    logits=["w_q"],
)
def template_pair_cross_attention(
    activations: Tensors, parameters: Tensors, masks: Tensors
) -> tuple[Tensor, Tensor]:
    """Each residue pair attends over its usable templates.

        usable[t]   = template_mask[t] and pair_mask
        weights[h]  = softmax over usable t of (query·w_q[h]) · (template[t]·w_k[h]) / sqrt(D)
        update      = flatten_h(Σ_t weights[h,t] · template[t]·w_v[h]) · w_out + b_out

    A pair with no usable template has zero weights and a zero update, bias included.
    """
    results = _combine(activations, parameters, masks, on_path=False)
    return results["update"], results["weights"]


@register_op(
    TEMPLATES,
    when={("mode", "attention"): ATTENTION, ("mode", "mean"): MEAN},
    sizes=SIZES,
    source="AlphaFold 2, Algorithm 17; AlphaFold 3, Algorithm 16",
    with_extras=_combine,
    published=PUBLISHED,
    logits=["w_q"],
)
def template_pair_attention(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    mode: Mode = "attention",
    mean_eps: MeanEpsilon = 1e-7,
) -> tuple[Tensor, Tensor]:
    """Combine each pair's usable templates, by attention or by their mean.

    Attention mode is `template_pair_cross_attention`. Mean mode is

        weights[t] = usable[t] / (Σ_t usable[t] + mean_eps)
        update     = relu(Σ_t weights[t] · template[t]) · w_mean + b_mean

    A pair with no usable template has zero weights and a zero update, bias included. Under a mask
    this differs from AlphaFold 3, which divides by T and not by the pair's own count.
    """
    results = _combine(activations, parameters, masks, mode, mean_eps, on_path=False)
    return results["update"], results["weights"]
