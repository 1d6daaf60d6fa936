"""Templates as batch items, so that ops on a pair can treat each template alone."""

from torch import Tensor

from biotorch_assembly.compute.masking import real_pairs, zero_excluded
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Spec, Tensors, signature

TEMPLATE = Spec("B T N N Ct", padding="template_mask")
TEMPLATE_MASK = "B T N N"
SIZES = {"batch": "B", "templates": "T", "residues": "N", "template_channels": "Ct"}
PUBLISHED = {"B": 1, "T": 4, "N": 256, "Ct": 64}


@register_op(
    signature(
        activations={"template": TEMPLATE},
        masks={"template_mask": TEMPLATE_MASK, "pair_mask": "B N N"},
        outputs={
            "folded": "B*T N N Ct",
            "folded_mask": Spec("B*T N N", kind="mask"),
            "live": Spec("B T N N", kind="mask"),
        },
    ),
    sizes=SIZES,
    published=PUBLISHED,
)
def fold_templates(activations: Tensors, masks: Tensors) -> tuple[Tensor, Tensor, Tensor]:
    """Make each template a batch item, with the query's pair mask.

        live[b,t]            = template_mask[b,t] and not padding of pair_mask[b]
        folded[b·T + t]      = template[b,t] where live, and 0 elsewhere
        folded_mask[b·T + t] = template_mask[b,t] and pair_mask[b]

    `folded` and `folded_mask` serve as a `pair` and its `pair_mask`, and `live` as the
    `template_mask` of `unfold_templates`.
    """
    template_mask, pair_mask = masks["template_mask"], masks["pair_mask"]
    live = template_mask & real_pairs(pair_mask)[:, None]
    folded = _own_copy(activations["template"].flatten(0, 1), live.flatten(0, 1))
    return folded, (template_mask & pair_mask[:, None]).flatten(0, 1), live


@register_op(
    signature(
        activations={"folded": "B*T N N Ct"},
        masks={"template_mask": TEMPLATE_MASK},
        outputs={"template": TEMPLATE},
    ),
    sizes=SIZES,
    published=PUBLISHED,
)
def unfold_templates(activations: Tensors, masks: Tensors) -> Tensor:
    """Undo `fold_templates`.

        template[b,t] = folded[b·T + t]

    It is zero where `template_mask` is False. The mask's shape tells B from T.
    """
    mask = masks["template_mask"]
    return _own_copy(activations["folded"].unflatten(0, mask.shape[:2]), mask)


def _own_copy(x: Tensor, keep: Tensor) -> Tensor:
    """An op's result never shares memory with its arguments."""
    cleared = zero_excluded(x, keep)
    return (x.clone() if cleared is x else cleared).contiguous()
