"""Fresh pages cost more than most arithmetic on them, so reuse them or take huge ones."""

import ctypes
import math
import mmap
import platform
from collections.abc import Sequence
from functools import cache

from torch import Tensor

# From mallopt(3) and madvise(2). Left to itself, glibc serves no block over 32 MiB from its heap.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MADV_HUGEPAGE = 14
LARGEST_HEAP_BLOCK = 32 << 20
KEPT_BYTES = 256 << 20
# Two results of this size leave room for the tiles.
LARGEST_KEPT_RESULT = 96 << 20


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def keep_tiles_on_heap() -> None:
    """By default glibc returns a tile's temporaries to the kernel, to fault them in again."""
    if libc := _glibc():
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)


def new_result(like: Tensor, shape: Sequence[int]) -> Tensor:
    """An empty tensor, in kept memory if it fits there, or else in huge pages as NumPy's are."""
    size, libc = math.prod(shape) * like.element_size(), _glibc()
    if size < LARGEST_HEAP_BLOCK or not like.is_cpu or not libc:
        return like.new_empty(shape)
    if size <= LARGEST_KEPT_RESULT:
        libc.mallopt(M_MMAP_THRESHOLD, KEPT_BYTES)  # An older glibc refuses, and maps the result.
        try:
            return like.new_empty(shape)
        finally:
            libc.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
    tensor = like.new_empty(shape)
    to_page = -tensor.data_ptr() % mmap.PAGESIZE
    start, length = tensor.data_ptr() + to_page, size - to_page - mmap.PAGESIZE
    libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), MADV_HUGEPAGE)
    return tensor
