"""Named axes: reading sizes off shapes, and saying where two of them disagree."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from biotorch_assembly.errors import AssemblyError

ANY_AXES = "..."


class Size(NamedTuple):
    """A length and where it was seen, such as `axis 2 of query`."""

    value: int
    origin: str


def sizes_of(shape: Sequence[int], owner: str) -> list[Size | None]:
    return [Size(length, f"axis {dim} of {owner}") for dim, length in enumerate(shape)]


def names_in(term: str) -> list[str]:
    """The names of axes in a term, in order: `["C", "H"]` for `2*C+H`."""
    return [name for name in re.split("[*+]", term) if not name.isdigit()]


def length_of(term: str, lengths: Mapping[str, int]) -> int:
    """The value of a term, given that of each name in it."""
    return sum(
        math.prod([int(name) if name.isdigit() else lengths[name] for name in summand.split("*")])
        for summand in term.split("+")
    )


class Axes:
    """What is known about the axes of one use of an op.

    A pattern such as `"B A 6*C"` has a term per axis. A term is a name, a number, or products and
    sums of them, as in `2*C+1`. A leading `...` stands for any number of axes, the same ones
    wherever it appears.
    """

    def __init__(self, even: Mapping[str, str]) -> None:
        self.known: dict[str, Size] = {}
        self.leading: list[str] | None = None
        self._even = even

    def copy(self) -> Axes:
        copy = Axes(self._even)
        copy.known, copy.leading = dict(self.known), self.leading
        return copy

    def terms(self, pattern: str) -> list[str] | None:
        """The pattern's terms, or None while the rank behind its `...` is unknown."""
        terms = pattern.split()
        if terms[:1] != [ANY_AXES]:
            return terms
        return None if self.leading is None else self.leading + terms[1:]

    def size(self, term: str) -> Size | None:
        if term in self.known:
            return self.known[term]
        names = names_in(term)
        if not all(name in self.known for name in names):
            return None
        origin = " and ".join(filter(None, (self.known[name].origin for name in names)))
        return Size(length_of(term, {name: self.known[name].value for name in names}), origin)

    def lengths(self, pattern: str) -> list[int | None]:
        """The length of each of the pattern's axes, where it is known."""
        return [size.value if (size := self.size(t)) else None for t in self.terms(pattern) or ()]

    def shape(self, pattern: str) -> tuple[int, ...]:
        """The shape that a pattern stands for, once all its axes are known."""
        terms = self.terms(pattern)
        sizes = [size.value for term in terms or () if (size := self.size(term))]
        if terms is None or len(sizes) < len(terms):
            raise AssemblyError(f"No tensor gives the size of every axis of [{pattern}].")
        return tuple(sizes)

    def match(self, name: str, pattern: str, sizes: Sequence[Size | None]) -> None:
        """Learn from the tensor `name` what its sizes tell, and refuse any that contradict."""
        if self.terms(pattern) is None:
            rank = max(len(sizes) - len(pattern.split()) + 1, 1)
            self.leading = [f"{ANY_AXES}{dim}" for dim in range(rank)]
        terms = self.terms(pattern) or []
        if len(terms) != len(sizes):
            shape = ", ".join(str(size.value) if size else "?" for size in sizes)
            raise AssemblyError(
                f"{name} must have {len(terms)} axes [{', '.join(pattern.split())}], "
                f"but has {len(sizes)}: [{shape}]."
            )
        for term, size in zip(terms, sizes, strict=True):
            if size:
                self.bind(name, term, size)

    def bind(self, name: str, term: str, size: Size) -> None:
        subject = f"{name}: axis {term} is {size.value} ({size.origin})"
        if size.value < 1:
            raise AssemblyError(f"{subject}, but every size must be at least 1.")
        if expected := self.size(term):
            if expected.value != size.value:
                cause = f" to agree with {expected.origin}" if expected.origin else ""
                if names_in(term) not in ([], [term]):
                    names = dict.fromkeys(names_in(term))
                    cause += f" ({', '.join(f'{n} is {self.known[n].value}' for n in names)})"
                raise AssemblyError(f"{subject}, but must be {expected.value}{cause}.")
            return
        unknown = [axis for axis in names_in(term) if axis not in self.known]
        if len(unknown) > 1:
            return
        # The one unknown name appears once, so the term is offset + step·unknown.
        (axis,), lengths = unknown, {n: known.value for n, known in self.known.items()}
        offset = length_of(term, lengths | {axis: 0})
        step = length_of(term, lengths | {axis: 1}) - offset
        value, remainder = divmod(size.value - offset, step)
        if offset and value < 1:
            raise AssemblyError(f"{subject}, but must be at least {offset + step}.")
        if remainder:
            more = f"{offset} more than " if offset else ""
            raise AssemblyError(f"{subject}, but must be {more}a multiple of {step}.")
        if value % 2 and axis in self._even:
            raise AssemblyError(f"{subject}, but must be even: {self._even[axis]}.")
        self.known[axis] = Size(value, size.origin)
