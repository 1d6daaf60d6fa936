"""ESMFold2's rotary tables, from reference positions in space."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from biotorch_assembly.compute.masking import zero_excluded
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.atoms.atom_layer import EVEN_HEAD_DIM, PUBLISHED, atom_spec
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Options, Spec, Tensors, signature

HeadDim = Annotated[
    int | None,
    Field(ge=2, multiple_of=2, description="Width of the tables; by default, twice the angles."),
]
Pairs = Annotated[int, Field(ge=0, description="The number of frequencies.")]
Base = Annotated[float, Field(gt=0, description="Frequency p of P is base^(-p/P).")]


def _require_room_for_angles(options: Options) -> None:
    count, head_dim = 3 * options["spatial_pairs"] + options["uid_pairs"], options["head_dim"]
    if head_dim and count > head_dim // 2:
        raise AssemblyError(
            f"3·spatial_pairs + uid_pairs is {count}, but head_dim={head_dim} holds only "
            f"{head_dim // 2} angles. Lower spatial_pairs or uid_pairs."
        )


@register_op(
    signature(
        activations={"ref_pos": atom_spec("3")},
        masks={"valid": "B A"},
        structure={"ref_space_uid": Spec("B A", into="A")},
        outputs={"rope_cos": atom_spec("D"), "rope_sin": atom_spec("D")},
    ),
    sizes={"batch": "B", "atoms": "A", "head_dim": "D"},
    even=EVEN_HEAD_DIM,
    source="ESMFold2, the 3D rotary embedding",
    check_options=_require_room_for_angles,
    published=PUBLISHED,
)
def atom_rotary(
    activations: Tensors,
    masks: Tensors,
    structure: Tensors,
    head_dim: HeadDim = None,
    spatial_pairs: Pairs = 2,
    uid_pairs: Pairs = 10,
    spatial_base: Base = 20.0,
    uid_base: Base = 10000.0,
) -> tuple[Tensor, Tensor]:
    """Rotary tables from each atom's reference position and group.

        angles = concat(x·f, y·f, z·f, ref_space_uid·g, zeros)        D/2 in all
        f[p] = spatial_base^(-p/spatial_pairs)        g[u] = uid_base^(-u/uid_pairs)
        rope_cos, rope_sin = cos, sin of concat(angles, angles)

    x, y, z are `ref_pos`, the reference conformer and not the noisy coordinates. Both tables are
    zero at invalid atoms.
    """
    valid = masks["valid"]
    position = zero_excluded(activations["ref_pos"], valid)
    count = 3 * spatial_pairs + uid_pairs
    half = max(count, 1) if head_dim is None else head_dim // 2

    def frequencies(base: float, pairs: int) -> Tensor:
        each = torch.tensor(
            [base ** (-pair / pairs) for pair in range(pairs)], dtype=position.dtype
        )
        return each.to(position.device, non_blocking=True)

    uid = structure["ref_space_uid"].to(position.dtype)
    spatial = (position[..., None] * frequencies(spatial_base, spatial_pairs)).flatten(2)
    angles = torch.cat([spatial, uid[..., None] * frequencies(uid_base, uid_pairs)], -1)
    angles = pad(angles, (0, half - count)).repeat(1, 1, 2)
    return zero_excluded(angles.cos(), valid), zero_excluded(angles.sin(), valid)
