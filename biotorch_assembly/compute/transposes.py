"""Moving the channels between the first axis and the last.

A plain copy does that one element at a time. Where the channels lie a power of two apart, it also
thrashes the cache, and is 10x slower.
"""

from torch import Tensor
from torch.nn.functional import channel_shuffle

from biotorch_assembly.compute.modes import is_transformed

# On less, the calls take longer than the plain copy.
SHUFFLED_MIN_ELEMENTS = 1 << 16


def channels_last(x: Tensor) -> Tensor:
    """[C, ..., N] as [..., N, C], laid out for a vectorised copy."""
    return _transposed(x.movedim(0, -2))


def channels_first(x: Tensor) -> Tensor:
    """[..., N, C] as [C, ..., N], laid out for a vectorised copy."""
    return _transposed(x).movedim(-2, 0)


def _transposed(x: Tensor) -> Tensor:
    if not x.is_cpu or x.numel() < SHUFFLED_MIN_ELEMENTS or is_transformed(x):
        return x.mT
    *outer, rows, columns = x.shape
    # Each matrix poses as the channels of one pixel. Torch shuffles those with vectors.
    pixels = x.contiguous().view(1, -1, 1, rows * columns).permute(0, 3, 1, 2)
    return channel_shuffle(pixels, rows).permute(0, 2, 3, 1).reshape(*outer, columns, rows)
