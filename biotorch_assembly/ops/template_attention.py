"""Each residue pair reads its templates, by attention or by their mean."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.deferred import Projection
from biotorch_assembly.compute.masking import (
    any_kept,
    last_softmax,
    zero_excluded,
    zero_for_backward,
    zero_over,
)
from biotorch_assembly.compute.products import linear, product
from biotorch_assembly.compute.tiling import tiled
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Spec, Tensors, signature
from biotorch_assembly.ops.pairs import pair_spec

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


@register_op(
    TEMPLATES | ATTENTION,
    sizes=SIZES,
    source="AlphaFold 2, Algorithm 17",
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
    return _attend(activations, parameters, masks)


@register_op(
    TEMPLATES,
    when={("mode", "attention"): ATTENTION, ("mode", "mean"): MEAN},
    sizes=SIZES,
    source="AlphaFold 2, Algorithm 17; AlphaFold 3, Algorithm 16",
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
    if mode == "attention":
        return _attend(activations, parameters, masks)
    return _average(activations, parameters, masks, mean_eps)


def _usable(masks: Tensors) -> Tensor:
    return masks["template_mask"] & masks["pair_mask"][:, None]


def _attend(activations: Tensors, parameters: Tensors, masks: Tensors) -> tuple[Tensor, Tensor]:
    templates = activations["template"].shape[1]
    channels, heads, head_dim = parameters["w_k"].shape
    # Templates are never projected: w_k moves to the query and w_v comes after the mix, so the
    # arithmetic hardly grows with T.
    folded = {
        "w_q": parameters["w_q"].flatten(1) * head_dim**-0.5,
        "w_k": parameters["w_k"].permute(1, 2, 0).contiguous(),
        "w_v": parameters["w_v"].transpose(0, 1),
    }

    def attend(
        w: Tensors, query: Tensor, template: Tensor, usable: Tensor
    ) -> tuple[Projection, Tensor]:
        occupied = any_kept(usable, 1)
        # The small products need each pair's channels side by side.
        template = template if template.stride(-1) == 1 else template.contiguous()
        template = zero_excluded(template, usable).transpose(0, 1).flatten(1, 3)
        template = template.transpose(0, 1)  # [P,T,Ct]
        q = zero_over(linear(zero_for_backward(query, occupied), w["w_q"]), occupied)
        probe = product(q.view(-1, heads, head_dim).transpose(0, 1), w["w_k"]).transpose(
            0, 1
        )  # [P,H,Ct]
        logits = product(probe, template.mT)  # [P,H,T]
        del probe
        weights = last_softmax(logits, usable.movedim(1, 3).flatten(0, 2)[:, None])
        mixed = product(weights, template).transpose(0, 1)  # [H,P,Ct]
        values = product(mixed, w["w_v"]).transpose(0, 1).reshape(*occupied.shape, -1)
        weights = weights.unflatten(0, occupied.shape)
        return Projection(values, w["w_out"], w["b_out"], occupied), weights

    usable = _usable(masks)
    update, weights = tiled(
        "bij, bTij, bTij -> bij, bij.T",
        attend,
        {"w_out": parameters["w_out"], "b_out": parameters["b_out"], **folded},
        activations["query"],
        activations["template"],
        usable,
        within={"bTij": usable},
        width=max(channels * max(heads, templates // 2), *folded["w_q"].shape),
    )
    return update, weights


def _average(
    activations: Tensors, parameters: Tensors, masks: Tensors, mean_eps: float
) -> tuple[Tensor, Tensor]:
    template = activations["template"]
    usable = _usable(masks)
    weights = usable.to(template.dtype)
    share = weights.sum(1).clamp_(min=1).add_(mean_eps).reciprocal_()

    def average(w: Tensors, template: Tensor, usable: Tensor, share: Tensor) -> Projection:
        mean = zero_excluded(template, usable).sum(1).mul_(share[..., None])
        return Projection(mean.relu_(), w["w_mean"], w["b_mean"], any_kept(usable, 1))

    _, templates, _, _, channels = template.shape
    width = max(templates * channels // 2, channels, len(parameters["b_mean"]))
    pattern, tensors = "bTij, bTij, bij -> bij", (template, usable, share)
    (update,) = tiled(pattern, average, parameters, *tensors, width=width, within={"bTij": usable})
    return update, weights.mul_(share[:, None]).contiguous()
