"""Between atoms and the tokens that they belong to."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import embedding

from biotorch_assembly.compute.masking import zero_excluded
from biotorch_assembly.compute.products import linear
from biotorch_assembly.ops.atoms.atom_layer import PUBLISHED, atom_spec
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Spec, Tensors, signature

ATOM_TO_TOKEN = Spec("B A", into="N", in_range_where="valid")
TOKEN = Spec("B N Ct", padding="token_valid")
BROADCAST = signature(
    activations={"token": TOKEN},
    parameters={"w_token": "Ct C"},
    masks={"valid": "B A", "token_valid": "B N"},
    structure={"atom_to_token": ATOM_TO_TOKEN},
)
TOKEN_SIZES = {
    "batch": "B",
    "atoms": "A",
    "num_tokens": "N",
    "channels": "C",
    "token_channels": "Ct",
}

TokenCount = Annotated[
    int | None,
    Field(ge=1, description="Tokens in the result; by default one past the largest valid index."),
]


@register_op(
    BROADCAST | signature(outputs={"update": atom_spec("C"), "usable": Spec("B A", kind="mask")}),
    sizes=TOKEN_SIZES,
    source="ESMFold2, the input of the atom decoder",
    published=PUBLISHED,
)
def token_broadcast(
    activations: Tensors, parameters: Tensors, masks: Tensors, structure: Tensors
) -> tuple[Tensor, Tensor]:
    """Give each atom its token's projected features.

        usable = valid and 0 <= atom_to_token < N and token_valid[atom_to_token]
        update = (token·w_token)[atom_to_token]

    `update` is zero at unusable atoms. `usable` can serve as the `valid` of later layers.
    """
    token_valid = masks["token_valid"]
    row, usable = _token_rows(structure["atom_to_token"], masks["valid"], token_valid.shape[1])
    usable = usable & token_valid.flatten()[row]
    projected = linear(zero_excluded(activations["token"], token_valid), parameters["w_token"])
    return zero_excluded(embedding(row, projected.flatten(0, 1)), usable), usable


@register_op(
    signature(
        activations={"atom": atom_spec("C")},
        parameters={"w_pool": "C Ct"},
        masks={"valid": "B A"},
        structure={"atom_to_token": ATOM_TO_TOKEN},
        outputs={"token": "B N Ct"},
        scratch={"projected": "B A Ct"},
    ),
    sizes=TOKEN_SIZES,
    source="ESMFold2, the output of the atom encoder",
    published=PUBLISHED,
)
def token_pooling(
    activations: Tensors,
    parameters: Tensors,
    masks: Tensors,
    structure: Tensors,
    num_tokens: TokenCount = None,
) -> Tensor:
    """Average each token's atoms.

        token[n] = mean over valid atoms with atom_to_token = n of relu(atom·w_pool)

    A token without atoms is zero. An index out of range excludes its atom.
    """
    valid, atom_to_token = masks["valid"], structure["atom_to_token"].long()
    # Unlike int(), item() gives torch.compile a size that it can leave open.
    tokens: Any = num_tokens or (atom_to_token * valid).max().clamp(min=0).item() + 1
    row, usable = _token_rows(atom_to_token, valid, tokens)
    projected = linear(zero_excluded(activations["atom"], usable), parameters["w_pool"]).relu_()

    def per_token(x: Tensor) -> Tensor:
        shape = x.shape[0], tokens, x.shape[-1]
        total = x.new_zeros(shape[0] * tokens, shape[2])
        if x.is_cpu:
            return total.index_add_(0, row.flatten(), x.flatten(0, 1)).view(shape)
        # On CUDA, index_add_ sums in a different order each time and index_put_ does not.
        return total.index_put_((row,), x, accumulate=True).view(shape)

    count = per_token(usable[..., None].to(projected.dtype))
    return per_token(projected) / count.clamp(min=1)


def _token_rows(atom_to_token: Tensor, valid: Tensor, tokens: int) -> tuple[Tensor, Tensor]:
    """Each atom's row in the flattened [B·N] tokens, and whether it is valid and has one."""
    index = atom_to_token.long()
    nearest = index.clamp(0, tokens - 1)
    first_row = torch.arange(len(index), device=index.device)[:, None] * tokens
    return nearest + first_row, valid & (nearest == index)
