"""A recipe says how to draw a case, so that a failing one can be drawn again, smaller."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor

from biotorch_assembly.assembly.draws import Indices, Masks, generator, random_argument
from biotorch_assembly.check.options import complete
from biotorch_assembly.check.sizes import Sizes, shape, terms
from biotorch_assembly.check.strides import Layout, laid_out, strides_for
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Options, Signature, Tensors

FLOATS = ("activations", "parameters")


@dataclass(frozen=True)
class Recipe:
    sizes: Sizes = field(hash=False)
    options: Options = field(hash=False)
    """Only those that the call names."""
    seed: int
    labels: int
    """How many values an index takes that points into no axis, such as a residue type."""
    dtype: torch.dtype = torch.float64
    masks: Masks = "ragged"
    only_mask: str | None = None
    """If given, the other masks are full."""
    indices: Indices = "scattered"
    layout: Layout | None = None
    gain: float = 1
    """Multiplies the activations. With 0, only about half of their positions."""
    huge: tuple[str, float] | None = None
    """A tensor that scales logits, and its factor."""
    poison: float | None = None
    """What the excluded payloads hold."""
    tracked: tuple[str, ...] = FLOATS
    """The arguments whose gradients are compared."""
    aspect: Literal["structure", "values", "zeros", "effects"] = "values"
    round: int = 2
    """For an op that takes it. Not 0, which a function that ignores it would get right."""


@dataclass(frozen=True)
class Case:
    op: Op
    options: Options
    signature: Signature
    sizes: Sizes
    tensors: Tensors
    """Floats are float64 here, and take `dtype` on their way into a function."""
    dtype: torch.dtype
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    round: int = 0
    seed: int = 0

    def keywords(self) -> Options:
        """The options, with the round and a fresh generator if the op takes them."""
        of_a_run = {"round": self.round, "generator": generator(self.seed, "generator")}
        return {**self.options, **{name: of_a_run[name] for name in sorted(self.op.takes)}}

    def changed(self, change: Callable[[str, Tensor], Tensor], *arguments: str) -> Case:
        held = self.signature.held_by(*arguments)
        tensors = {name: change(name, x) if name in held else x for name, x in self.tensors.items()}
        return replace(self, tensors=tensors)

    def scaled(self, name: str, factor: float) -> Case:
        return self.changed(lambda n, x: _rounded(x * factor) if n == name else x, *FLOATS)

    def plain(self, dtype: torch.dtype = torch.float64) -> Case:
        return replace(self, dtype=dtype, strides={})

    def arguments(self) -> dict[str, dict[str, Tensor]]:
        """Fresh copies, so that what a function does to them reaches no other call."""

        def copy(name: str) -> Tensor:
            x = self.tensors[name]
            x = x.to(self.dtype) if x.is_floating_point() else x
            return laid_out(x, self.strides.get(name))

        return {
            a: {name: copy(name) for name in self.signature.held_by(a)} for a in self.op.arguments
        }


def draw(op: Op, recipe: Recipe) -> Case:
    options = complete(op, recipe.options)
    signature = op.signature(options)
    bound = {axis: options[name] for name, axis in op.sizes.items() if options.get(name)}
    sizes = {**recipe.sizes, **bound}
    finest = max((len(s.axes.split()) for s in signature.held_by("masks").values()), default=0)
    tensors, strides = {}, {}
    for name, spec in signature.inputs.items():
        seeded = generator(recipe.seed, name)
        axes, lengths = terms(spec, sizes), shape(spec, sizes)
        kind = recipe.masks if recipe.only_mask in (None, name) else "full"
        if kind == "sparse" and len(spec.axes.split()) < finest and not recipe.only_mask:
            kind = "all but one"  # Several sparse masks together would leave nothing.
        x = random_argument(name, spec, axes, sizes, seeded, kind, recipe.indices, recipe.labels)
        if spec.argument == "activations" and recipe.gain != 1:
            blank = torch.rand([*lengths[:-1], 1], generator=seeded) < 0.5
            x = _rounded(x * (recipe.gain or blank)).view(lengths)
        if recipe.layout:
            strides[name] = strides_for(recipe.layout, lengths, seeded)
            x = laid_out(x, strides[name]).contiguous()
        tensors[name] = x
    given = {name: options[name] for name in recipe.options}  # Validated: an enum is its member.
    return Case(
        op, given, signature, sizes, tensors, recipe.dtype, strides, recipe.round, recipe.seed
    )


def _rounded(x: Tensor) -> Tensor:
    return x.float().double()
