"""From a template's atoms to the features of its residue pairs."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.masking import zero_excluded
from biotorch_assembly.compute.pointwise import per_position
from biotorch_assembly.ops.declare.declaration import register_op
from biotorch_assembly.ops.declare.signature import Spec, Tensors, signature
from biotorch_assembly.ops.residues import BACKBONE, CA, CB, TEMPLATE_TYPES, C, N, known_types

BINS = 39
SQUARED_EDGES = [*((3.25 + 1.25 * k) ** 2 for k in range(BINS)), 1e5]
# The channels after the bins.
BOTH_BETAS, TYPE_OF_J, TYPE_OF_I, DIRECTION, BOTH_BACKBONES = 39, 40, 62, slice(84, 87), 87
CHANNELS = 88
LENGTH_EPS = 1e-8

UnitVectors = Annotated[
    bool, Field(description="Whether to fill channels 84–86. Published monomer models do not.")
]


@register_op(
    signature(
        activations={
            "template_all_atom_positions": Spec("B T N 37 3", padding="template_all_atom_mask")
        },
        masks={"template_all_atom_mask": "B T N 37"},
        structure={
            "template_aatype": Spec(
                "B T N",
                into="22",
                in_range_where="template_all_atom_mask",
                if_absent="`featurize` writes it.",
            )
        },
        outputs={"template_pair_feat": "B T N N 88"},
    ),
    sizes={"batch": "B", "templates": "T", "residues": "N"},
    source="AlphaFold 2, Supplementary Table 1, with OpenFold's constants",
    published={"B": 1, "T": 4, "N": 256},
    logits=[],
)
def template_pair_features(
    activations: Tensors, masks: Tensors, structure: Tensors, unit_vectors: UnitVectors = False
) -> Tensor:
    """Describe each residue pair of each template by 88 features.

        0–38    3.25 + 1.25·k < |beta[i] - beta[j]| < 4.5 + 1.25·k; bin 38 ends at sqrt(1e5)
        39      both beta atoms exist
        40–61   one-hot template_aatype[j]
        62–83   one-hot template_aatype[i]
        84–86   the unit vector from CA[i] to CA[j] in i's frame, or zeros
        87      1

    Positions are in Å, in AlphaFold's order of 37 atoms, which starts N, CA, C, CB. Types count
    along `ARNDCQEGHILKMFPSTWYV`, unknown, gap. beta is CB, or CA for glycine; as upstream, a
    missing one lies at the origin and still sets a bin. Bins are decided in float64 whatever the
    dtype. A frame has x towards C, and N at positive y in its xy-plane. All 88 features are zero
    unless both residues have N, CA, C and a type in range.
    """
    aatype, known = known_types(structure["template_aatype"], TEMPLATE_TYPES)
    present = masks["template_all_atom_mask"][..., : CB + 1]
    usable = present[..., BACKBONE].all(-1) & known
    atoms = activations["template_all_atom_positions"][..., : CB + 1, :]
    atoms = zero_excluded(atoms, present & usable[..., None])

    is_glycine = aatype == TEMPLATE_TYPES.index("G")
    beta = torch.where(is_glycine[..., None], atoms[..., CA, :], atoms[..., CB, :]).detach()
    # Zero, but it shows a NaN coordinate, which sets no bin, and gives the positions a gradient.
    nothing = 0 * atoms.sum((-1, -2))[..., None]
    channel = torch.arange(CHANNELS, device=aatype.device)

    def factors(own_types: int, other_types: int) -> Tensor:
        """One side's share of the channels that are a product of the two sides."""
        share = (channel == own_types + aatype[..., None]) | (channel == BOTH_BACKBONES)
        share = share | (channel >= other_types) & (channel < other_types + len(TEMPLATE_TYPES))
        share[..., BOTH_BETAS] = is_glycine | present[..., CB]
        return (share & usable[..., None]) + nothing

    edges = torch.tensor(SQUARED_EDGES, dtype=torch.float64).to(aatype.device, non_blocking=True)

    def describe(_: Tensors, *sides: Tensor) -> Tensor:
        factors_i, beta_i, atoms_i, factors_j, beta_j, atoms_j = sides
        features = factors_i * factors_j
        number, inside = _bin((beta_i - beta_j).square().sum(-1, keepdim=True), edges)
        features.scatter_add_(-1, number, inside.to(features.dtype))
        if unit_vectors:
            offset = _unit(atoms_j[..., CA, :] - atoms_i[..., CA, :])
            features[..., DIRECTION] = (_frame(atoms_i) * offset[..., None, :]).sum(-1)
        return features

    both = usable[..., :, None] & usable[..., None, :]
    side_i = factors(TYPE_OF_I, TYPE_OF_J), beta.double(), atoms
    side_j = factors(TYPE_OF_J, TYPE_OF_I), *side_i[1:]
    sides = [x[:, :, :, None] for x in side_i] + [x[:, :, None] for x in side_j]
    return per_position(describe, {}, both, *sides)[0]


def _bin(x: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest bin of each value, and whether the value lies strictly between its edges."""
    number = torch.bucketize(x.contiguous(), edges).sub_(1).clamp_(0, len(edges) - 2)
    return number, (edges[number] < x) & (x < edges[number + 1])


def _frame(atoms: Tensor) -> Tensor:
    """The x, y and z axes of each residue, as rows."""
    x = _unit(atoms[..., C, :] - atoms[..., CA, :])
    to_n = atoms[..., N, :] - atoms[..., CA, :]
    z = _unit(torch.linalg.cross(x, to_n))
    return torch.stack([x, torch.linalg.cross(z, x), z], -2)


def _unit(vector: Tensor) -> Tensor:
    squared = vector.square().sum(-1, keepdim=True)
    # From a residue to itself, the slope of 1/sqrt(eps) would drown the other gradients.
    return vector * torch.where(squared == 0, 0, (squared + LENGTH_EPS).rsqrt())
