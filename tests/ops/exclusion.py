"""Which positions of a call's activations take part."""

from types import SimpleNamespace

from tests.ops.oracles import ORACLES
from tests.ops.oracles.elementary import both, unpadded


def included(call):
    """For each activation, the positions that take part: as its oracle says, or as declared."""
    said = getattr(ORACLES[call.op.name], "included", lambda t, **options: {})
    said = said(SimpleNamespace(**call.tensors), **call.options)
    found = {}
    for name, spec in call.signature.held_by("activations").items():
        if name in said:
            found[name] = said[name]
        elif spec.padding:
            mask = call.tensors[spec.padding]
            found[name] = both(unpadded(mask)) if spec.padding == "pair_mask" else mask
    return found


def filled(call, value):
    """The call with `value` in every excluded payload."""
    kept = included(call)
    return call.with_tensors(
        **{name: call.tensors[name].where(kept[name][..., None], value) for name in kept}
    )
