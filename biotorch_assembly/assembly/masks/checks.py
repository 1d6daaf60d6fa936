"""Ops that stop a run on values which would give a plausible but wrong result."""

from torch import Tensor

from biotorch_assembly.assembly.graph.nodes import GraphOp
from biotorch_assembly.assembly.untraced import untraced
from biotorch_assembly.compute.masking import any_kept
from biotorch_assembly.errors import AssemblyError

# From the amino acids alone to alphabets with gaps, nucleotides and a language model's tokens.
ALPHABET_SIZES = range(20, 34)


@untraced(lambda tensor, _: tensor == 1)
def _zeros_and_ones(tensor: Tensor, name: str) -> Tensor:
    mask = tensor == 1
    if not (mask | (tensor == 0)).all():
        raise AssemblyError(
            f"The mask {name} holds values other than 0 and 1. Save it as bool, with True for "
            "what takes part: in an additive mask of 0 and -1e9, that is `mask == 0`."
        )
    return mask


@untraced(lambda mask, _: mask.clone())
def _full_mask(mask: Tensor, refusal: str) -> Tensor:
    if not mask.all():
        raise AssemblyError(refusal)
    return mask.clone()


@untraced(lambda index, *_: index.clone())
def _index_in_range(
    given: Tensor,
    mask: Tensor,
    target: Tensor | None,
    name: str,
    axes: str,
    into: str,
    mask_name: str,
) -> Tensor:
    """An op would exclude an index that is out of range. Without `target`, it sets the range."""
    index, count = given.long(), 0 if target is None else len(target)
    # A residue is real if any of its pairs or atoms is.
    real = mask if mask.ndim == index.ndim else any_kept(mask, -1)
    if into.isdigit() and _is_one_hot(index):
        raise AssemblyError(
            f"{name} {list(index.shape)} is one-hot, but must hold each residue's type as a "
            f"number, as [{axes}]. Save {name}.argmax(-1)."
        )
    if not count and index.masked_fill(~real, 2).min() == 1:
        raise AssemblyError(
            f"{name} starts at 1, but must count from 0. If the first entry is meant to stay "
            f"empty, declare the size of axis {into}, such as num_tokens."
        )
    outside = ((index < 0) | (index >= count) if count else index < 0) & real
    if outside.any():
        place = outside.nonzero()[0].tolist()
        allowed = f"from 0 to {count - 1}" if count else "from 0"
        raise AssemblyError(
            f"{name} is {int(index[*place])} at {place}, but its values run {allowed}. "
            f"{int(outside.sum())} of them are out of range where {mask_name} marks no padding. "
            f"Count from 0, or exclude those positions in {mask_name}."
        )
    return given.clone()


def _is_one_hot(index: Tensor) -> bool:
    if index.shape[:-1].numel() == 1 or index.shape[-1] not in ALPHABET_SIZES:
        return False
    return bool(index.min() == 0 and index.sum(-1).max() == 1)


AS_BOOL = GraphOp(lambda tensor, name: _zeros_and_ones(tensor.detach(), name))
REQUIRE_FULL = GraphOp(lambda mask, refusal: _full_mask(mask, refusal))
REQUIRE_IN_RANGE = GraphOp(
    lambda index, mask, names, target=None: _index_in_range(index, mask, target, *names)
)
