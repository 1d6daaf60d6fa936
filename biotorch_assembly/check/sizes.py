"""Sets of sizes for an op's axes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count

from biotorch_assembly.ops.declare.axes import ANY_AXES, length_of, names_in
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Signature, Spec

Sizes = Mapping[str, int]

# Past the usual block sizes and a multiple of none, by how often a tensor repeats the axis.
LONG = {1: 263, 2: 67, 3: 19}
# Past tiles of 1024 along a line, and of 256 along each side of a pair.
LARGE = {1: 1031, 2: 263, 3: 263}
# Autograd keeps many tensors of N³ entries, so their gradients stop past a tile of 128.
LARGE_WITH_GRADIENTS = LARGE | {3: 131}
# A kernel whose last tile is full takes a path of its own.
WHOLE_TILES = {1: 1024, 2: 256, 3: 128}
MAX_ELEMENTS = 1 << 24


def terms(spec: Spec, sizes: Sizes) -> list[str]:
    """A term per axis, where `...` stands for as many axes as `sizes` has for it."""
    leading = " ".join(axis for axis in sizes if axis.startswith(ANY_AXES))
    return spec.axes.replace(ANY_AXES, leading).split()


def shape(spec: Spec, sizes: Sizes) -> list[int]:
    return [length_of(term, sizes) for term in terms(spec, sizes)]


def axes_in(specs: Iterable[Spec], leading: int = 2) -> list[str]:
    """The named axes, with their repeats."""
    spread = {f"{ANY_AXES}{dim}": 1 for dim in range(leading)}
    return [name for spec in specs for term in terms(spec, spread) for name in names_in(term)]


def fitted(op: Op, sizes: Sizes) -> Sizes:
    return {axis: size + size % 2 if axis in op.even else size for axis, size in sizes.items()}


def unequal(op: Op, signature: Signature, leading: int = 2) -> Sizes:
    """No two axes alike. The batch and squared axes are short, and what indices reach is long."""
    inputs = signature.inputs.values()
    targets = axes_in(Spec(spec.into) for spec in inputs if spec.into)
    first, *rest = dict.fromkeys(axes_in(inputs, leading) + targets or [ANY_AXES])
    rest.sort(key=lambda axis: (axis in targets, power(signature, axis) == 1))
    sizes: dict[str, int] = {}
    for axis in [first, *rest]:
        free = (size for size in chain([2, 4, 3], count(5)) if size not in sizes.values())
        sizes[axis] = next(size for size in free if size % 2 == 0 or axis not in op.even)
    return {axis: sizes[axis] for axis in dict.fromkeys([*axes_in(inputs, leading), *sizes])}


def reordered(op: Op, sizes: Sizes) -> Iterator[Sizes]:
    """Short sizes in other orders, so that an axis that was the shorter becomes the longer."""
    order = sorted(sizes, key=sizes.__getitem__)
    for split in (len(order) // 3, 2 * len(order) // 3, len(order) - 1):
        yield fitted(op, {axis: 2 + (split - order.index(axis)) % len(order) % 6 for axis in sizes})


def uniform(op: Op, axes: Iterable[str], size: int) -> Sizes:
    return fitted(op, dict.fromkeys(axes, size))


def equal_to_products(signature: Signature, axes: Sizes) -> Iterator[Sizes]:
    """For each term such as `H*D` or `S+T`, sizes at which every other axis is as long as that."""
    specs = [*signature.inputs.values(), *signature.outputs.values()]
    for term in dict.fromkeys(term for spec in specs for term in spec.axes.split()):
        if len(factors := axes_in([Spec(term)])) > 1:
            whole = math.prod(shape(Spec(term), dict.fromkeys(factors, 2)))
            yield {axis: 2 if axis in factors else whole for axis in axes}


def one_long(
    op: Op, signature: Signature, axes: Sizes, axis: str, lengths: Mapping[int, int] = LONG
) -> Sizes:
    """One axis long, beside short ones."""
    repeats = min(power(signature, axis), max(lengths))
    batch = {next(iter(axes)): 1} if repeats > 1 else {}
    return fitted(op, {**uniform(op, axes, 2), **batch, axis: lengths[repeats]})


def all_long(op: Op, signature: Signature, axes: Sizes, long: Iterable[str]) -> Sizes | None:
    """These axes all past a tile of 128, if no tensor then gets too large."""
    sizes = fitted(
        op, {**uniform(op, axes, 2), **dict.fromkeys(long, min(LARGE_WITH_GRADIENTS.values()))}
    )
    specs = [*signature.inputs.values(), *signature.outputs.values()]
    known = (spec for spec in specs if set(axes_in([spec])) <= sizes.keys())
    return sizes if all(math.prod(shape(spec, sizes)) <= MAX_ELEMENTS for spec in known) else None


def widths(signature: Signature) -> list[str]:
    return axes_in(signature.held_by("parameters").values())


def published_widths(op: Op, signature: Signature, axes: Sizes) -> Sizes:
    """The parameters at their published sizes, and everything else short."""
    short = uniform(op, axes, 3)
    return {a: op.published.get(a, short[a]) if a in widths(signature) else short[a] for a in axes}


def power(signature: Signature, axis: str) -> int:
    specs = [*signature.inputs.values(), *signature.results.values()]
    return max([1, *(axes_in([spec]).count(axis) for spec in specs)])
