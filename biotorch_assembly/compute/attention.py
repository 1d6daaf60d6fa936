"""Gated attention along one axis of a pair or an MSA, and the bias that a pair gives it."""

from functools import partial

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.masking import any_kept, keeps_all, logit_penalty, zero_excluded
from biotorch_assembly.compute.modes import is_large, is_plain, is_tracked
from biotorch_assembly.compute.products import LastProduct, add_to_product, product
from biotorch_assembly.compute.tiling import Stages, tiled

# The CPU's fused attention calls MKL for every 32 queries. Shorter rows do not pay for those calls,
# which cost far more once `torch.set_num_threads` has been called.
FUSED_MIN_KEYS = 128


def pair_bias(x: Normalised, weight: Tensor) -> Tensor:
    """`x·weight` as [B,H,N,N], from a pair [B,N,N,C]."""

    def define(x: Normalised, weight: Tensor) -> Tensor:
        by_head = product(weight.T.contiguous(), x.compute().flatten(0, 2).T)
        return by_head.view(-1, *x.real.shape).movedim(0, 1)

    width = 2 * len(weight)
    return tiled("bij -> b.ij", define, x, weight, width=width, within={"bij": x.real})[0]


def gated_attention(
    x: Normalised,
    *,
    axis: int,
    mask: Tensor,
    bias: Tensor,
    q: Linear,
    k: Linear,
    v: Linear,
    gate: Linear,
    out: Linear,
    keep_weights: bool,
) -> tuple[Tensor, ...]:
    """The `update` and, if kept, the `weights` [B,I,J,H,keys] of `x` [B,I,J,C]. For axis 2:

        weights[i,j,h] = softmax over k with mask[i,k] of q(x[i,j])·k(x[i,k])/sqrt(D) + bias[h,j,k]
        update[i,j]    = out(sigmoid(gate(x[i,j])) · Σ_k weights[i,j,h,k]·v(x[i,k]))

    For axis 1, the keys of [i,j] are [k,j], with bias[h,i,k]. Both results are zero at padding.
    Every real position needs at least one key.
    """

    def oriented(tensor: Tensor) -> Tensor:
        return tensor if axis == 2 else tensor.transpose(1, 2)

    def define(x: Normalised, mask: Tensor, bias: Tensor, *layers: Linear) -> Stages | LastProduct:
        q, k, v, gate, out = layers
        real = oriented(x.real)
        y = Normalised(oriented(x.x), real, x.scale, x.bias, x.eps).compute().contiguous()
        logit_bias = partial(_masked_bias, bias, oriented(mask))

        def heads(layer: Linear) -> Tensor:
            return layer.by_head(y).flatten(0, 1)

        def update(mixed: Tensor) -> LastProduct:
            gated = gate.gating(y, mixed.unflatten(0, y.shape[:2])).flatten(3)
            return LastProduct(gated, out.weight, out.bias, real, transposed=axis == 1)

        def weigh() -> Tensor:
            weights = _weights(heads(q), heads(k), logit_bias()).transpose(1, 2)
            return oriented(zero_excluded(weights.unflatten(0, y.shape[:2]), real))

        def mix(weights: Tensor) -> LastProduct:
            return update(_mixed(oriented(weights).flatten(0, 1).transpose(1, 2), heads(v)))

        if keep_weights:
            return Stages(weigh, mix)
        return update(_attention(heads(q), heads(k), heads(v), logit_bias()))

    channels, count, head_dim = q.weight.shape
    scale, length, rows = head_dim**-0.5, mask.shape[axis], "biJ" if axis == 2 else "bJi"
    q = Linear(q.weight * scale, None if q.bias is None else q.bias * scale)
    return tiled(
        f"{rows}, {rows}, b.JJ -> {rows}, {rows}.J",
        define,
        *(x, mask, bias.contiguous(), q, k, v, gate, out),
        width=length * max(channels, count * head_dim, count * length // 2),
        within={rows: x.real},
        staged=keep_weights,
    )


def _masked_bias(bias: Tensor, mask: Tensor) -> Tensor:
    """`bias` [B,H,J,J] for each of the rows [B,I,J], with -inf at masked keys: [B·I or 1,H,J,J]."""
    if len(bias) == 1 and keeps_all(mask):
        return bias
    if len(bias) == 1 and keeps_all(mask == mask[:, :1]):
        mask = mask[:, :1]
    # A row of -inf would give NaN. One without keys is padding, and is zeroed later.
    penalty = logit_penalty(mask | ~any_kept(mask, -1)[..., None], bias)
    return (bias[:, None] + penalty[:, :, None, None]).flatten(0, 1)


def _weights(q: Tensor, k: Tensor, bias: Tensor) -> Tensor:
    """[I,H,J,J] from [I,J,H,D] each."""
    return add_to_product(product(q.transpose(1, 2), k.permute(0, 2, 3, 1)), bias).softmax(-1)


def _mixed(weights: Tensor, v: Tensor) -> Tensor:
    return product(weights, v.transpose(1, 2)).transpose(1, 2)


def _attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """`_mixed(_weights(q, k, bias), v)`, by the fastest route."""
    # Fused attention has no gradient for a bias on the CPU. On CUDA it has, but some versions
    # access memory illegally if the query needs none.
    if q.is_cpu:
        can_fuse = not is_tracked(q, k, v, bias) and is_large(q.shape[1], FUSED_MIN_KEYS)
    else:
        can_fuse = is_tracked(q) or not is_tracked(bias)
    if is_plain(q, k, v, bias) or not can_fuse:
        return _mixed(_weights(q, k, bias), v)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    # With another last stride, the bias would send it down its slow path.
    return scaled_dot_product_attention(q, k, v, bias.contiguous(), scale=1).transpose(1, 2)
