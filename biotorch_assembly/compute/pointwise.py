"""Primitives that treat each position alone, over any leading axes."""

import math
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

from biotorch_assembly.compute.layers import Linear, Normalised
from biotorch_assembly.compute.masking import zero_for_backward, zero_over
from biotorch_assembly.compute.products import LastProduct
from biotorch_assembly.compute.tiling import tiled

AXES = "bcdefghijklmnopqrstuvwxyz"


def per_position(
    function: Callable[..., Tensor | Sequence[Tensor]],
    parameters: Mapping[str, Tensor],
    keep: Tensor,
    *tensors: Tensor,
) -> Sequence[Tensor]:
    """The results of `function(parameters, *tensors)`, with zeros outside `keep`.

    The tensors start with the axes of `keep`, or with 1 for an axis along which they broadcast.
    One that has them all may hold anything outside `keep`. `function` must treat each position
    alone and return new tensors. Whatever has a gradient must reach it as an argument.
    """

    def masked(keep: Tensor, parameters: Mapping[str, Tensor], *tensors: Tensor) -> list[Tensor]:
        cleared = [
            zero_for_backward(x, keep) if x.shape[: keep.ndim] == keep.shape else x for x in tensors
        ]
        results = function(parameters, *cleared)
        return [zero_over(x, keep) for x in ([results] if isinstance(results, Tensor) else results)]

    axes = AXES[: keep.ndim]
    labels = ["".join(a if x.shape[d] > 1 else "." for d, a in enumerate(axes)) for x in tensors]
    widths = [x.shape[-1] for x in tensors if x.ndim > keep.ndim]
    widths += [max(w.shape[0], math.prod(w.shape[1:])) for w in parameters.values()]
    pattern, arguments = f"{axes}, , {', '.join(labels)} -> {axes}", (dict(parameters), *tensors)
    return tiled(pattern, masked, keep, *arguments, width=max(widths), within={axes: keep})


def project(x: Normalised, *layers: Linear) -> Sequence[Tensor]:
    """`layer(x)` for each layer, zero at padding."""

    def define(x: Normalised, *layers: Linear) -> list[LastProduct]:
        y = x.compute()
        return [layer.last(y, x.real) for layer in layers]

    axes = AXES[: x.real.ndim]
    return tiled(
        f"{axes} -> {axes}", define, x, *layers, width=x.x.shape[-1], within={axes: x.real}
    )


def feed_forward(x: Normalised, *, up: Linear, out: Linear, gate: Linear | None = None) -> Tensor:
    """`out(relu(up(x)))`, or with a gate `out(silu(gate(x)) · up(x))`, zero at padding."""

    def define(x: Normalised, up: Linear, out: Linear, gate: Linear | None) -> LastProduct:
        y = x.compute()
        return out.last(up(y).relu_() if gate is None else up.swiglu(y, gate), x.real)

    axes, width, layers = AXES[: x.real.ndim], max(up.weight.shape), (up, out, gate)
    return tiled(f"{axes} -> {axes}", define, x, *layers, width=width, within={axes: x.real})[0]
