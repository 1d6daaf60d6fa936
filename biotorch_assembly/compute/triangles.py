"""Products of two pairs, channel by channel, and the gated projections around them."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import channel_shuffle

from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.masking import zero_over
from biotorch_assembly.compute.modes import is_large, is_plain
from biotorch_assembly.compute.norms import layer_norm
from biotorch_assembly.compute.products import LastProduct
from biotorch_assembly.compute.tiling import tiled

# On less, the calls take longer than a plain copy.
SHUFFLED_MIN_ELEMENTS = 1 << 16


class Gated(NamedTuple):
    """`sigmoid(gate(x)) · value(x)`."""

    value: Linear
    gate: Linear


def triangle_product(x: Normalised, mask: Tensor, *, a: Gated, b: Gated, outgoing: bool) -> Tensor:
    """`Σ_k a[i,k]·b[j,k]`, or if not outgoing `Σ_k a[k,i]·b[k,j]`, as [B,N,N,F].

    `a` and `b` are those layers of `x`, and zero outside `mask`.
    """

    def edges(x: Normalised, mask: Tensor, *layers: Gated) -> list[Tensor]:
        y = x.compute()
        gated = (zero_over(gate.gating(y, value(y)), mask) for value, gate in layers)
        return [_transposed(edge).movedim(-2, 0) for edge in gated]

    def triangles(a: Tensor, b: Tensor) -> LastProduct:
        return LastProduct(a, b.mT) if outgoing else LastProduct(a.mT, b)

    width = 2 * max(a.value.weight.shape)
    both = tiled("bij, bij -> .bij", edges, x, mask, a, b, width=width, within={"bij": x.real})
    width, within = mask[0].numel(), {"bIJ": x.real}
    (p,) = tiled(
        "fbIJ, fbIJ -> fbIJ",
        triangles,
        *both,
        width=width,
        at_least=2,
        within=within,
        spare=both[0],
    )
    return p.movedim(0, -1)


def gated_projection(x: Normalised, p: Normalised, *, gate: Linear, out: Linear) -> Tensor:
    """`sigmoid(gate(x)) · out(p)`, zero at padding, for a `p` made from `triangle_product`."""

    eps = p.eps

    def define(
        x: Normalised, by_channel: Tensor, scale: Tensor, bias: Tensor, gate: Linear, out: Linear
    ) -> Tensor:
        p = layer_norm(_transposed(by_channel.movedim(0, -2)), scale, bias, eps)
        return zero_over(gate.gating(x.compute(), out(p)), x.real)

    arguments = x, p.x.movedim(-1, 0), p.scale, p.bias, gate, out
    width = 2 * max(out.weight.shape)
    return tiled("bij, .bij -> bij", define, *arguments, width=width, within={"bij": x.real})[0]


def _transposed(x: Tensor) -> Tensor:
    """`x.mT`, laid out for a vectorised copy. A plain one moves one element at a time."""
    if not x.is_cpu or is_plain(x) or not is_large(x.numel(), SHUFFLED_MIN_ELEMENTS):
        return x.mT
    *outer, rows, columns = x.shape
    # Each matrix poses as the channels of one pixel. Torch shuffles those with vectors.
    pixels = x.contiguous().view(1, -1, 1, rows * columns).permute(0, 3, 1, 2)
    return channel_shuffle(pixels, rows).permute(0, 2, 3, 1).reshape(*outer, columns, rows)
