"""The pair representation that a sequence starts with."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from biotorch_assembly.compute.masking import real_pairs
from biotorch_assembly.compute.pointwise import per_position
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Spec, Tensors, signature
from biotorch_assembly.ops.pair.shared import pair_spec
from biotorch_assembly.ops.residues import QUERY_TYPES, known_types


@register_op(
    signature(
        parameters={
            "w_left": "22 C",
            "b_left": "C",
            "w_right": "22 C",
            "b_right": "C",
            "w_relative": "R C",
            "b_relative": "C",
            "recycle_norm_bias": "C",
            "b_recycle": "C",
        },
        masks={"pair_mask": "B N N"},
        structure={
            "aatype": Spec(
                "B N", into="21", in_range_where="pair_mask", if_absent="`featurize` writes it."
            )
        },
        outputs={"query": pair_spec("C")},
    ),
    sizes={"batch": "B", "residues": "N", "channels": "C", "relative_positions": "R"},
    source="AlphaFold 2, Algorithms 3, 4 and 32",
    published={"B": 1, "N": 256, "C": 128, "R": 65},
)
def sequence_pair_embedding(parameters: Tensors, masks: Tensors, structure: Tensors) -> Tensor:
    """Embed each residue pair of one chain from its two types and their separation.

        query[i,j] = w_left[1 + aatype[i]] + b_left + w_right[1 + aatype[j]] + b_right
                   + w_relative[clip(i - j + R//2, 0, R - 1)] + b_relative
                   + recycle_norm_bias + b_recycle

    `aatype` counts along `ARNDCQEGHILKMFPSTWYV`, then unknown. Row 0 of `w_left` and `w_right`
    belongs to upstream's chain-break flag, which one chain never sets. The last line is what
    recycling adds on the first pass, when the previous pair and positions are zero. The result is
    zero at padding, and in the row and column of a type out of range.
    """
    p = parameters
    aatype, known = known_types(structure["aatype"], QUERY_TYPES)
    real = real_pairs(masks["pair_mask"]) & known[:, :, None] & known[:, None]
    left = embedding(1 + aatype, p["w_left"]) + p["b_left"]
    right = embedding(1 + aatype, p["w_right"]) + p["b_right"]
    relative = p["w_relative"] + p["b_relative"] + p["recycle_norm_bias"] + p["b_recycle"]

    def embed(w: Tensors, left: Tensor, right: Tensor, i: Tensor, j: Tensor) -> Tensor:
        offset = (i - j + len(relative) // 2).clamp(0, len(relative) - 1)
        return (left + right).add_(embedding(offset, w["relative"]))

    number = torch.arange(aatype.shape[1], device=aatype.device)[None]
    sides = left[:, :, None], right[:, None], number[:, :, None], number[:, None]
    return per_position(embed, {"relative": relative}, real, *sides)[0]
