"""glibc's allocator, which by default returns a tile's memory to the kernel after each use."""

import ctypes
import platform

# From mallopt(3). Left to itself, glibc serves no block over 32 MiB from its heap.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_HEAP_BLOCK = 32 << 20
KEPT_BYTES = 256 << 20
# Two results of this size leave room for the tiles.
LARGEST_KEPT_BLOCK = 96 << 20

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """This lasts for the whole process, so only a program's entry point may call it."""
    if GLIBC:
        GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
        GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK)  # An older glibc refuses this one.
        GLIBC.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
