"""Keep freed tiles in the process: fresh pages cost more than most arithmetic on them."""

import ctypes
import platform
from functools import cache

# From mallopt(3). 32 MiB is the largest block that glibc will serve from its heap.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_HEAP_BLOCK = 32 << 20
KEPT_BYTES = 256 << 20


@cache
def keep_tiles_on_heap() -> None:
    """By default glibc returns a tile's temporaries to the kernel, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
