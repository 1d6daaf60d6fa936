"""The projected outer products of the columns of two MSAs."""

import torch
from torch import Tensor

from biotorch_assembly.compute.layers import Linear
from biotorch_assembly.compute.masking import zero_over
from biotorch_assembly.compute.products import LastProduct, add_to_product, product
from biotorch_assembly.compute.tiling import tiled


def outer_projection(
    a: Tensor,
    b: Tensor,
    mask: Tensor,
    *,
    out: Linear,
    divisor: Tensor,
    divide_bias: bool,
    real: Tensor,
) -> Tensor:
    """`out(flatten(Σ_s a[s,i] ⊗ b[s,j])) / divisor[i,j]`, zero outside `real` [B,N,N].

    `a` and `b` [B,S,N,F] are zero outside `mask`. Unless `divide_bias`, the bias comes last.
    """
    _, sequences, residues, hidden = a.shape
    channels = out.weight.shape[1]

    def outer_first(_: Tensor, a: Tensor, b: Tensor, weight: Tensor) -> LastProduct:
        # With j innermost, the outer products of a row are one matrix, and need no reordering.
        outer = product(a.flatten(2).mT, b.flatten(2)).view(len(a), a.shape[2], hidden**2, -1)
        return LastProduct(outer.mT, weight)

    def projection_first(_: Tensor, a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
        weight = weight.view(hidden, hidden, channels)
        projected = torch.einsum("bsgj,fgc->bsfjc", b, weight).flatten(1, 2).flatten(2)
        return product(a.transpose(1, 2).flatten(2), projected).unflatten(2, (-1, channels))

    # The multiply-adds of either order, per pair and hidden channel. Projecting b counts twice,
    # since its result must be reordered. That result serves all i, which is then left uncut.
    projects = sequences * channels * (1 + 2 * hidden / residues) < hidden * (sequences + channels)
    i, width = "i", max(hidden**2, channels) // 2 + 1
    if projects:
        i, width = "I", channels * max(residues, sequences * hidden)
    (total,) = tiled(
        f"b{i}j, bS{i}, bS.j -> b{i}j",
        projection_first if projects else outer_first,
        *(real, a, b.mT.contiguous(), out.weight.contiguous()),
        width=width,
        within={f"bS{i}": mask, "bSj": mask},
    )
    if divide_bias:
        return zero_over(add_to_product(total, out.bias).div_(divisor[..., None]), real)
    return zero_over(add_to_product(total.div_(divisor[..., None]), out.bias), real)
