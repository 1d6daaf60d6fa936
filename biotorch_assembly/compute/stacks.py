"""Each pair reads its own few entries of a stack [B,T,N,N,C], such as its templates."""

from torch import Tensor

from biotorch_assembly.compute.layers import Linear
from biotorch_assembly.compute.masking import (
    any_kept,
    masked_softmax,
    zero_excluded,
    zero_for_backward,
    zero_over,
)
from biotorch_assembly.compute.modes import is_large
from biotorch_assembly.compute.products import LastProduct, linear, product
from biotorch_assembly.compute.tiling import Stages, tiled

# The floats in the CPU's widest vector. A softmax over fewer is faster along the first axis.
VECTOR_LENGTH = 16


def few_key_attention(
    query: Tensor,
    stack: Tensor,
    usable: Tensor,
    *,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Linear,
    on_path: bool,
) -> tuple[Tensor, ...]:
    """The `update` and the `weights` [B,N,N,H,T], both zero at a pair without a usable entry.

        weights[h] = softmax over usable t of (query·q[:,h]) · (stack[t]·k[:,h]) / sqrt(D)
        update     = out(Σ_t weights[h,t] · stack[t]·v[:,h])

    The stack is never projected: `k` moves to the query and `v` comes after the sum, so the
    arithmetic hardly grows with T. With `on_path`, the update's gradient passes through the
    returned weights, which takes a second pass over the stack.
    """
    channels, heads, head_dim = k.shape

    def define(
        query: Tensor, stack: Tensor, usable: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Linear
    ) -> Stages:
        occupied = any_kept(usable, 1)
        # The small products need each pair's channels side by side.
        stack = zero_excluded(stack if stack.stride(-1) == 1 else stack.contiguous(), usable)
        stack = stack.transpose(0, 1).flatten(1, 3).transpose(0, 1)  # [P,T,C]

        def weigh() -> Tensor:
            by_head = zero_over(linear(zero_for_backward(query, occupied), q), occupied)
            probe = product(by_head.view(-1, heads, head_dim).transpose(0, 1), k)  # [H,P,C]
            logits = product(probe.transpose(0, 1), stack.mT)  # [P,H,T]
            keep = usable.movedim(1, 3).flatten(0, 2)[:, None]
            dim = -1 if is_large(logits.shape[-1], VECTOR_LENGTH) else 0
            weights = masked_softmax(logits.movedim(-1, dim), keep.movedim(-1, dim), dim)
            return weights.movedim(dim, -1).unflatten(0, occupied.shape)

        def mix(weights: Tensor) -> LastProduct:
            mixed = product(weights.flatten(0, 2), stack).transpose(0, 1)  # [H,P,C]
            values = product(mixed, v).transpose(0, 1).reshape(*occupied.shape, -1)
            return out.last(values, occupied)

        return Stages(weigh, mix)

    folded = q.flatten(1) * head_dim**-0.5, k.permute(1, 2, 0).contiguous(), v.transpose(0, 1)
    return tiled(
        "bij, bTij, bTij -> bij, bij.T",
        define,
        *(query, stack, usable, *folded, out),
        width=max(channels * max(heads, stack.shape[1] // 2), *folded[0].shape),
        within={"bTij": usable},
        staged=on_path,
    )


def pooled_projection(stack: Tensor, usable: Tensor, share: Tensor, *, out: Linear) -> Tensor:
    """`out(relu(share · Σ_t stack[t]))` over the usable t, zero at a pair that has none."""

    def define(stack: Tensor, usable: Tensor, share: Tensor, out: Linear) -> LastProduct:
        pooled = zero_excluded(stack, usable).sum(1).mul_(share[..., None])
        return out.last(pooled.relu_(), any_kept(usable, 1))

    width = max(stack.shape[1] * stack.shape[-1] // 2, *out.weight.shape)
    pattern, arguments = "bTij, bTij, bij -> bij", (stack, usable, share, out)
    return tiled(pattern, define, *arguments, width=width, within={"bTij": usable})[0]
