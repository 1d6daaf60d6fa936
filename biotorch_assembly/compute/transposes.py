"""Moving the channels innermost, which a plain copy does one element at a time."""

from torch import Tensor
from torch.nn.functional import channel_shuffle

from biotorch_assembly.compute.modes import is_transformed

# On less, the calls take longer than the plain copy.
SHUFFLED_MIN_ELEMENTS = 1 << 16


def channels_last(x: Tensor) -> Tensor:
    """[C, ..., N] as a contiguous [..., N, C].

    Where the channels lie a power of two apart, a plain copy thrashes the cache and is 10x slower.
    """
    if not x.is_cpu or x.numel() < SHUFFLED_MIN_ELEMENTS or is_transformed(x):
        return x.movedim(0, -1).contiguous()
    channels, *outer, length = x.shape
    # Each [C,N] matrix poses as the channels of one pixel. Torch shuffles those with vectors.
    pixels = x.movedim(0, -2).contiguous().view(1, -1, 1, channels * length)
    shuffled = channel_shuffle(pixels.permute(0, 3, 1, 2), channels).permute(0, 2, 3, 1)
    return shuffled.contiguous().view(*outer, length, channels)
