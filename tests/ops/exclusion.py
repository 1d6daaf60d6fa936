"""Which positions of a call's activations take part."""

import math
from types import SimpleNamespace

from tests.ops.oracles.atoms import token_broadcast


def included(call):
    """For each activation, the positions that take part."""
    t = SimpleNamespace(**call.tensors)
    activations = call.signature.held_by("activations")
    if not activations:
        return {}
    if "template_all_atom_positions" in activations:
        return dict.fromkeys(activations, t.template_all_atom_mask)
    if call.op.name == "unfold_templates":
        return {"folded": t.template_mask.flatten(0, 1)}
    if call.op.name == "fold_templates":
        real = t.pair_mask.any(1) | t.pair_mask.any(2)
        return {"template": t.template_mask & (real[:, None] & real[:, :, None])[:, None]}
    if "template" in activations:
        usable = t.template_mask & t.pair_mask[:, None]
        return {name: usable.any(1) if name == "query" else usable for name in activations}
    if "pair_mask" in call.tensors:
        real = t.pair_mask.any(1) | t.pair_mask.any(2)
        if "features" in activations:
            entries = t.msa_mask & real[:, None]
            columns = entries.any(1)
            return {"features": entries, "bias_features": columns[:, None] & columns[:, :, None]}
        if "msa" in activations:
            return {"msa": t.msa_mask & real[:, None]}
        return {"pair": real[:, None] & real[:, :, None]}
    if "token" in activations:
        usable = token_broadcast(t)["usable"]
        return {name: t.token_valid if name == "token" else usable for name in activations}
    if call.op.name == "token_pooling":
        in_range = (t.atom_to_token >= 0) & (
            t.atom_to_token < (call.options["num_tokens"] or math.inf)
        )
        return {"atom": t.valid & in_range}
    return dict.fromkeys(activations, t.mask if "mask" in call.tensors else t.valid)


def filled(call, value):
    """The call with `value` in every excluded payload."""
    kept = included(call)
    return call.with_tensors(
        **{name: call.tensors[name].where(kept[name][..., None], value) for name in kept}
    )
