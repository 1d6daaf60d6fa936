import math

import torch

from tests.ops.oracles.elementary import both, grid, reads, softmax, unpadded, weighted_sum

__all__ = [
    "fold_templates",
    "template_pair_attention",
    "template_pair_cross_attention",
    "unfold_templates",
]


def occupied_pairs(t):
    """Each pair that has usable templates, with their numbers and their features."""
    for b, i, j in grid(*t.pair_mask.shape):
        usable = [n for n, kept in enumerate(t.template_mask[b, :, i, j]) if kept]
        if usable and t.pair_mask[b, i, j]:
            yield (b, i, j), usable, [t.template[b, n, i, j] for n in usable]


def usable_templates(t, **_):
    usable = t.template_mask & t.pair_mask[:, None]
    return {"template": usable, "query": usable.any(1)}


@reads(usable_templates)
def template_pair_cross_attention(t):
    _, heads, head_dim = t.w_q.shape
    update = t.query.new_zeros(t.query.shape)
    weights = t.query.new_zeros(*t.pair_mask.shape, heads, t.template.shape[1])
    for pair, usable, templates in occupied_pairs(t):
        mixed = []
        for h in range(heads):
            q = t.query[pair] @ t.w_q[:, h]
            weight = softmax([q @ (x @ t.w_k[:, h]) / math.sqrt(head_dim) for x in templates])
            weights[*pair, h, usable] = weight
            mixed.append(weighted_sum(weight, [x @ t.w_v[:, h] for x in templates]))
        update[pair] = torch.cat(mixed) @ t.w_out + t.b_out
    return {"update": update, "weights": weights}


@reads(usable_templates)
def template_pair_attention(t, mode="attention", mean_eps=1e-7):
    if mode == "attention":
        return template_pair_cross_attention(t)
    update = t.template.new_zeros(*t.pair_mask.shape, len(t.b_mean))
    weights = t.template.new_zeros(t.template_mask.shape)
    for (b, i, j), usable, templates in occupied_pairs(t):
        weight = 1 / (len(usable) + mean_eps)
        weights[b, usable, i, j] = weight
        update[b, i, j] = (weight * sum(templates)).relu() @ t.w_mean + t.b_mean
    return {"update": update, "weights": weights}


@reads(lambda t: {"template": t.template_mask & both(unpadded(t.pair_mask))[:, None]})
def fold_templates(t):
    batch, templates, length, _, channels = t.template.shape
    pair = t.template.new_zeros(batch * templates, length, length, channels)
    mask = torch.zeros(pair.shape[:-1], dtype=torch.bool)
    live = torch.zeros_like(t.template_mask)
    for b, n, i, j in grid(*t.template_mask.shape):
        real = all(t.pair_mask[b, r].any() or t.pair_mask[b, :, r].any() for r in (i, j))
        if t.template_mask[b, n, i, j] and real:
            pair[b * templates + n, i, j] = t.template[b, n, i, j]
            mask[b * templates + n, i, j] = t.pair_mask[b, i, j]
            live[b, n, i, j] = True
    return {"folded": pair, "folded_mask": mask, "live": live}


@reads(lambda t: {"folded": t.template_mask.flatten(0, 1)})
def unfold_templates(t):
    template = t.folded.new_zeros(*t.template_mask.shape, t.folded.shape[-1])
    for b, n, i, j in grid(*t.template_mask.shape):
        if t.template_mask[b, n, i, j]:
            template[b, n, i, j] = t.folded[b * template.shape[1] + n, i, j]
    return {"template": template}
