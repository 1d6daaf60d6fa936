"""An op excludes an index that is out of range. In a run that is a slip, and stops it."""

from torch import Tensor

from biotorch_assembly.compute.masking import any_kept
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.axes import Axes
from biotorch_assembly.ops.declare.signature import Signature, Tensors

# From the amino acids alone to alphabets with gaps, nucleotides and a language model's tokens.
ALPHABET_SIZES = range(20, 34)


def require_usable_indices(signature: Signature, axes: Axes, tensors: Tensors) -> None:
    for name, spec in signature.held_by("structure").items():
        if not (spec.into and (mask := spec.in_range_where)):
            continue
        index, (count,) = tensors[name].long(), axes.lengths(spec.into)
        if spec.into.isdigit() and _is_one_hot(index):
            raise AssemblyError(
                f"{name} {list(index.shape)} is one-hot, but must hold each residue's type as a "
                f"number, as [{spec.axes}]. Save {name}.argmax(-1)."
            )
        if not count and index.masked_fill(~_real(tensors[mask], index.ndim), 2).min() == 1:
            raise AssemblyError(
                f"{name} starts at 1, but must count from 0. If the first entry is meant to stay "
                f"empty, declare the size of axis {spec.into}, such as num_tokens."
            )
        outside = (index < 0) | (index >= count) if count else index < 0
        if outside.any() and (outside := outside & _real(tensors[mask], index.ndim)).any():
            place = outside.nonzero()[0].tolist()
            allowed = f"from 0 to {count - 1}" if count else "from 0"
            raise AssemblyError(
                f"{name} is {int(index[*place])} at {place}, but its values run {allowed}. "
                f"{int(outside.sum())} of them are out of range where {mask} marks no padding. "
                f"Count from 0, or exclude those positions in {mask}."
            )


def _real(mask: Tensor, rank: int) -> Tensor:
    """A residue is real if any of its pairs or atoms is."""
    return mask if mask.ndim == rank else any_kept(mask, -1)


def _is_one_hot(index: Tensor) -> bool:
    if index.shape[:-1].numel() == 1 or index.shape[-1] not in ALPHABET_SIZES:
        return False
    return bool(index.min() == 0 and index.sum(-1).max() == 1)
