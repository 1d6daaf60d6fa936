"""What is asked of an implementation: each property is a family of recipes for one mode."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, product
from random import Random
from typing import get_args

import torch

from biotorch_assembly.assembly.draws import Masks
from biotorch_assembly.check import options, probes, sizes
from biotorch_assembly.check.cases import FLOATS, Recipe, draw
from biotorch_assembly.check.strides import Layout
from biotorch_assembly.ops.declare.axes import names_in
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Options, Signature

DTYPES = (torch.float64, torch.float32)
MASKS: list[Masks] = ["empty", "ragged", "sparse", "padded", "single", "item", "all but one"]
POISONS = (math.nan, math.inf, -math.inf, 1e38)
# Past the -1e4, -1e9 and -1e12 that stand in for a mask. Squared, it still fits float32.
HUGE_FACTORS = (1e4, -1e4, 1e13, -1e13)
GAINS = (1e-3, 8, 30)
ROUNDS = (0, 1, 7)
COMBINATIONS = 16
WIDE_OPTION = 100


class Mode:
    """An op with its choices made, and the ordinary recipe that the properties depart from."""

    def __init__(self, op: Op, given: Options, seed: int) -> None:
        self.op = op
        self.signature: Signature = op.signature(options.complete(op, given))
        self.sizes = sizes.unequal(op, self.signature)
        self.base = probes.with_labels(op, Recipe(self.sizes, given, seed, labels=0))
        self.masks = list(self.signature.held_by("masks"))
        self.variations = options.variations(op, given)


Recipes = Iterator[Recipe]
PROPERTIES: dict[str, Callable[[Mode], Recipes]] = {}


def _property(recipes: Callable[[Mode], Recipes]) -> Callable[[Mode], Recipes]:
    PROPERTIES[recipes.__name__.strip("_")] = recipes
    return recipes


@_property
def _structure(mode: Mode) -> Recipes:
    for dtype in DTYPES:
        yield replace(mode.base, dtype=dtype, masks="full", tracked=(), aspect="structure")


def _values(mode: Mode, dtype: torch.dtype) -> Recipes:
    base = replace(mode.base, dtype=dtype, tracked=())
    yield replace(base, masks="full")
    # The same shapes again, in case something is remembered by shape.
    yield replace(base, masks="full", seed=base.seed + 1)


@_property
def _float64(mode: Mode) -> Recipes:
    return _values(mode, torch.float64)


@_property
def _float32(mode: Mode) -> Recipes:
    return _values(mode, torch.float32)


@_property
def _gradients(mode: Mode) -> Recipes:
    if mode.signature.held_by(*FLOATS):
        yield from (replace(mode.base, dtype=dtype, masks="full") for dtype in DTYPES)
        yield from (replace(mode.base, tracked=(argument,), masks="full") for argument in FLOATS)


@_property
def _masks(mode: Mode) -> Recipes:
    if mode.masks:
        yield from (replace(mode.base, masks=kind) for kind in MASKS)
        yield replace(mode.base, dtype=torch.float32)
        yield replace(mode.base, dtype=torch.float32, masks="empty")
    if len(mode.masks) > 1:
        for name in mode.masks:
            yield replace(mode.base, only_mask=name, masks="sparse")
            yield replace(mode.base, only_mask=name, masks="empty")


@_property
def _options(mode: Mode) -> Recipes:
    base = mode.base
    if mode.op.option_fields:
        yield replace(base, options=options.complete(mode.op, base.options))
    if "round" in mode.op.takes:
        yield from (replace(base, round=number) for number in ROUNDS)
    for name, values in mode.variations.items():
        for number, value in enumerate(values):
            masks: Masks = "full" if number == 1 else "ragged"
            yield replace(base, options={**base.options, name: value}, masks=masks)
        yield replace(base, options={**base.options, name: values[0]}, dtype=torch.float32)
        given = {**base.options, name: WIDE_OPTION}
        if type(values[0]) is int and name not in mode.op.sizes and options.accepts(mode.op, given):
            # A radius past the usual 64, between a long axis and short ones.
            for axis in (a for a in mode.sizes if a not in sizes.widths(mode.signature)):
                long = sizes.one_long(mode.op, mode.signature, mode.sizes, axis)
                yield replace(base, options=given, sizes=long, masks="full", tracked=())


@_property
def _size_one(mode: Mode) -> Recipes:
    short = sizes.uniform(mode.op, mode.sizes, 3)
    for number, axis in enumerate(mode.sizes):
        beside = {name: min(size, short[name] + number % 2) for name, size in mode.sizes.items()}
        one = replace(mode.base, sizes=sizes.fitted(mode.op, {**beside, axis: 1}))
        yield replace(one, masks="full")
        yield replace(one, masks="all but one", tracked=())
    for masks in ("full", "empty"):
        yield replace(mode.base, sizes=sizes.uniform(mode.op, mode.sizes, 1), masks=masks)


@_property
def _other_sizes(mode: Mode) -> Recipes:
    op, signature = mode.op, mode.signature
    equal = [sizes.uniform(op, mode.sizes, size) for size in (2, 4)]
    equal += sizes.equal_to_products(signature, mode.sizes)
    ranks = [sizes.unequal(op, signature, leading) for leading in (1, 3)]
    for other in [*equal, *sizes.reordered(op, mode.sizes), *ranks]:
        if other != mode.sizes:
            yield replace(mode.base, sizes=other)
    if op.published:
        wide = sizes.published_widths(op, signature, mode.sizes)
        yield replace(mode.base, sizes=wide, masks="all but one")
    for axis in mode.sizes:
        long = sizes.one_long(op, signature, mode.sizes, axis)
        # A version written in loops would take minutes over the other gradients.
        linear = sizes.power(signature, axis) == 1 and axis not in sizes.widths(signature)
        tracked = FLOATS if linear else ()
        yield replace(mode.base, sizes=long, masks="all but one", tracked=tracked)


@_property
def _large(mode: Mode) -> Recipes:
    op, signature = mode.op, mode.signature
    batch, *others = mode.sizes
    positions = [axis for axis in others if axis not in sizes.widths(signature)]
    forward = replace(mode.base, tracked=())
    for axis in positions:
        tracked, large, whole = (
            sizes.one_long(op, signature, mode.sizes, axis, lengths)
            for lengths in (sizes.LARGE_WITH_GRADIENTS, sizes.LARGE, sizes.WHOLE_TILES)
        )
        yield replace(mode.base, sizes={**tracked, batch: mode.sizes[batch]})
        yield replace(forward, sizes=large, dtype=torch.float32)
        yield replace(forward, sizes=whole, masks="full")
    for pair in combinations(positions, 2):
        if both := sizes.all_long(op, signature, mode.sizes, pair):
            yield replace(forward, sizes=both)


@_property
def _magnitudes(mode: Mode) -> Recipes:
    if mode.signature.held_by("activations"):
        yield from (replace(mode.base, gain=gain) for gain in GAINS)
        # No gradients: that of a ReLU at exactly 0 is a matter of convention.
        yield replace(mode.base, gain=0, tracked=())


@_property
def _excluded_payloads(mode: Mode) -> Recipes:
    for poison, dtype in product(POISONS, DTYPES):
        yield replace(mode.base, poison=poison, dtype=dtype)
    nan = replace(mode.base, poison=math.nan)
    yield replace(nan, masks="empty")
    yield from (replace(nan, masks="sparse", only_mask=name) for name in mode.masks)
    if mode.signature.held_by("structure"):
        yield replace(nan, masks="full", indices="outside")


@_property
def _exact_zeros(mode: Mode) -> Recipes:
    if mode.signature.held_by("masks", "structure"):
        for dtype in DTYPES:
            base = replace(mode.base, dtype=dtype, tracked=(), aspect="zeros")
            yield from (base, replace(base, masks="sparse"), replace(base, masks="empty"))
            if mode.signature.held_by("structure"):
                yield replace(base, masks="full", indices="outside")
            for option, values in mode.variations.items():
                yield replace(base, options={**base.options, option: values[0]})


@_property
def _huge_logits(mode: Mode) -> Recipes:
    # Repeated keys would tie, and at this size the last bit breaks a tie. Sparse masks leave rows
    # whose included logits all lie far below an excluded one.
    base = replace(mode.base, masks="sparse", indices="distinct", aspect="zeros")
    for name in probes.logit_tensors(draw(mode.op, replace(base, masks="full"))):
        for number, factor in enumerate(HUGE_FACTORS):
            huge = replace(base, huge=(name, factor), seed=base.seed + number)
            yield huge
            # What was not declared a logit may be squared on its way, and overflow float32.
            if mode.op.logits or abs(factor) == min(map(abs, HUGE_FACTORS)):
                yield replace(huge, dtype=torch.float32)
        # An option may exclude too, as a radius does.
        for option, values in mode.variations.items():
            yield replace(huge, options={**base.options, option: values[0]}, masks="full")
        yield replace(base, huge=(name, HUGE_FACTORS[0]), masks="full", tracked=())


@_property
def _indices(mode: Mode) -> Recipes:
    if not (indices := mode.signature.held_by("structure")):
        return
    for kind in ("ordered", "repeated", "outside"):
        yield replace(mode.base, indices=kind, masks="full")
        yield replace(mode.base, indices=kind)
    # An index that sets the size of a result would ask for terabytes.
    given = sizes.axes_in(mode.signature.inputs.values())
    if all(spec.into and set(names_in(spec.into)) <= set(given) for spec in indices.values()):
        yield replace(mode.base, indices="far", masks="full")


@_property
def _strides(mode: Mode) -> Recipes:
    yield from (replace(mode.base, layout=layout) for layout in get_args(Layout))
    yield replace(mode.base, layout="transposed", masks="full", dtype=torch.float32)
    yield replace(mode.base, layout="expanded", masks="full", seed=mode.base.seed + 1)


@_property
def _combinations(mode: Mode) -> Recipes:
    """Seeded draws of everything at once, for bugs that need two things to coincide."""
    random = Random(f"{mode.base.seed}/{mode.base.options}")
    for _ in range(COMBINATIONS):
        numbers = {n: random.choice(v) for n, v in mode.variations.items() if random.random() < 0.7}
        given = {**mode.base.options, **numbers}
        yield replace(
            mode.base,
            sizes=sizes.fitted(
                mode.op, {a: random.randint(1, min(n + 1, 6)) for a, n in mode.sizes.items()}
            ),
            options=given if options.accepts(mode.op, given) else mode.base.options,
            seed=random.randrange(2**16),
            masks=random.choice(["full", "ragged", "sparse", "padded", "all but one"]),
            indices=random.choice(["scattered", "ordered", "repeated", "outside"]),
            layout=random.choice([None, None, "transposed", "sliced"]),
        )


@_property
def _no_side_effects(mode: Mode) -> Recipes:
    """It comes last, and takes over any side effect that an earlier property's case showed."""
    for dtype in DTYPES:
        yield replace(mode.base, dtype=dtype, aspect="effects")
    yield replace(mode.base, masks="full", aspect="effects")
