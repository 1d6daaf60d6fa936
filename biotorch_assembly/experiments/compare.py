"""How two sets of tensors, or two records, differ."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from biotorch_assembly.experiments.documents import Document, flattened
from biotorch_assembly.experiments.real_positions import CHUNK, real_chunks
from biotorch_assembly.files.formats import dtype_name

ABSENT = "(absent)"


@dataclass(frozen=True)
class Difference:
    """Of one tensor. The errors are None if there are no two tensors of one shape to compare."""

    name: str
    identical: bool = False
    acceptable: bool = False
    mismatch: str = ""
    max_error: float | None = None
    rms_error: float | None = None
    worst_index: tuple[int, ...] = ()
    differing: int = 0
    elements: int = 0

    def __str__(self) -> str:
        parts = [self.mismatch] if self.mismatch else []
        if self.differing:
            parts.append(
                f"{self.differing:,} of {self.elements:,} values differ, by up to "
                f"{self.max_error:.3g} at {list(self.worst_index)} (RMS {self.rms_error:.3g})"
            )
        return "identical" if self.identical else "; ".join(parts) or "equal values, other bits"


def compare_tensors(
    first: Mapping[str, Tensor],
    second: Mapping[str, Tensor],
    tolerance: float | None = None,
    real: Sequence[Mapping[str, Tensor] | None] = (),
) -> Iterator[Difference]:
    """Acceptable is bit for bit, or with a tolerance |a - b| <= tolerance · (1 + |a|).

    Only the RMS error leaves out padding, which each side's `real` masks tell.
    """
    for name in dict.fromkeys([*first, *second]):
        if name in first and name in second:
            a, b = first[name].cpu(), second[name].cpu()
            found = difference(name, a, b, tolerance)
            if found.differing and (mask := _real_in_either(name, real)) is not None:
                found = replace(found, rms_error=_distances(a, b, mask)[0])
            yield found
        else:
            yield Difference(name, mismatch=f"only in the {'first' if name in first else 'second'}")


def distances(
    name: str, a: Tensor, b: Tensor, real: Sequence[Mapping[str, Tensor] | None]
) -> tuple[float, float]:
    """The RMS and the largest difference of two tensors of one shape, without their padding."""
    return _distances(a, b, _real_in_either(name, real))


def _real_in_either(name: str, sides: Sequence[Mapping[str, Tensor] | None]) -> Tensor | None:
    """So that what an ablation removes counts. A plain tensor file has no masks, and so no say."""
    known = [side for side in sides if side is not None]
    if not known or not all(name in side for side in known):
        return None
    return reduce(torch.logical_or, (side[name].cpu() for side in known))


def _distances(a: Tensor, b: Tensor, real: Tensor | None) -> tuple[float, float]:
    chunks = zip(real_chunks(a, real), real_chunks(b, real), strict=True)
    parts = [difference("", x, y) for x, y in chunks]
    squares = sum((part.rms_error or 0) ** 2 * part.elements for part in parts)
    rms = math.sqrt(squares / max(sum(part.elements for part in parts), 1))
    return rms, max((part.max_error or 0.0 for part in parts), default=0.0)


def difference(name: str, a: Tensor, b: Tensor, tolerance: float | None = None) -> Difference:
    if a.shape != b.shape:
        return Difference(name, mismatch=f"shape {list(a.shape)} against {list(b.shape)}")
    shape, a, b = a.shape, a.contiguous().view(-1), b.contiguous().view(-1)
    if a.dtype == b.dtype and (not len(a) or a.view(torch.uint8).equal(b.view(torch.uint8))):
        return Difference(name, True, True, max_error=0.0, rms_error=0.0, elements=len(a))
    largest, worst, squares, differing, close = 0.0, 0, 0.0, 0, True
    wide = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    # Masks and indices have no rounding to forgive, and float64 would merge large integers.
    is_exact = not any(tensor.is_floating_point() or tensor.is_complex() for tensor in (a, b))
    for start in range(0, len(a), CHUNK):
        chunks = [tensor[start : start + CHUNK] for tensor in (a, b)]
        x, y = (chunk.to(wide) for chunk in chunks)
        same = chunks[0].long() == chunks[1].long() if is_exact else x == y
        same |= x.isnan() & y.isnan()
        # NaN against a number is as far off as can be.
        error = (x - y).abs().nan_to_num_(math.inf, math.inf).masked_fill_(same, 0)
        if error.max() > largest:
            largest, worst = error.max().item(), start + int(error.argmax())
        squares += error.dot(error).item()
        differing += int((~same).sum())
        close &= bool((error <= (tolerance or 0) * (1 + x.abs().nan_to_num(0, 0))).all())
    index = torch.unravel_index(torch.tensor(worst), shape) if len(a) and shape else ()
    return Difference(
        name,
        acceptable=tolerance is not None and (not differing if is_exact else close),
        mismatch=f"{dtype_name(a.dtype)} against {dtype_name(b.dtype)}"
        if a.dtype != b.dtype
        else "",
        max_error=largest,
        rms_error=math.sqrt(squares / max(len(a), 1)),
        worst_index=tuple(map(int, index)),
        differing=differing,
        elements=len(a),
    )


def changed_config(first: Document, second: Document) -> list[tuple[str, Any, Any]]:
    """Also the order of the steps that both have, which no single key shows."""
    rows = changed_values(first, second)

    def compare_order(a: Document, b: Document, key: str) -> None:
        # An op may have an option named `steps`.
        ours, theirs = ({} if "op" in step else step.get("steps") or {} for step in (a, b))
        shared = [name for name in ours if name in theirs]
        if shared != [name for name in theirs if name in ours]:
            rows.append((f"{key} (order)", ", ".join(ours), ", ".join(theirs)))
        for name in shared:
            compare_order(ours[name], theirs[name], f"{key}.{name}.steps")

    compare_order(first, second, "steps")
    return rows


def changed_values(
    first: Mapping[str, Any], second: Mapping[str, Any]
) -> list[tuple[str, Any, Any]]:
    """Each dotted key whose value differs, with both values."""
    a, b = dict(flattened(first)), dict(flattened(second))
    rows = ((key, a.get(key, ABSENT), b.get(key, ABSENT)) for key in a | b)
    return [row for row in rows if row[1] != row[2]]
