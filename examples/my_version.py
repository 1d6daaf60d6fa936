"""Template attention in plain PyTorch. Break a line of it, and see what `check` says:

python run.py check template_pair_attention examples/my_version.py:template_pair_attention
"""

from collections.abc import Mapping

import torch
from torch import Tensor, einsum

Tensors = Mapping[str, Tensor]


def template_pair_attention(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    mode: str = "attention",
    mean_eps: float = 1e-7,
) -> tuple[Tensor, Tensor]:
    if mode not in ("attention", "mean") or mean_eps < 0:
        raise ValueError("mode is attention or mean, and mean_eps is not negative")
    usable = masks["template_mask"] & masks["pair_mask"][:, None]
    occupied = usable.any(1)[..., None]
    template = torch.where(usable[..., None], activations["template"], 0)
    if mode == "mean":
        present = usable.to(template.dtype)
        weights = present / (present.sum(1, keepdim=True).clamp(min=1) + mean_eps)
        mean = einsum("btij,btijc->bijc", weights, template)
        update = mean.relu() @ parameters["w_mean"] + parameters["b_mean"]
    else:
        query = torch.where(occupied, activations["query"], 0)
        q = einsum("bijc,chd->bijhd", query, parameters["w_q"])
        k = einsum("btijc,chd->bijhtd", template, parameters["w_k"])
        v = einsum("btijc,chv->bijhtv", template, parameters["w_v"])
        logits = einsum("bijhd,bijhtd->bijht", q, k) / q.shape[-1] ** 0.5
        keep = usable.permute(0, 2, 3, 1)[..., None, :]
        weights = logits.masked_fill(~keep, torch.finfo(q.dtype).min).softmax(-1) * keep
        mixed = einsum("bijht,bijhtv->bijhv", weights, v).flatten(3)
        update = mixed @ parameters["w_out"] + parameters["b_out"]
    return torch.where(occupied, update, 0), weights
