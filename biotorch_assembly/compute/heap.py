"""Fresh pages cost more than most arithmetic on them, so reuse them or take huge ones."""

import ctypes
import mmap
import platform
from collections.abc import Sequence
from functools import cache

from torch import Tensor

# From mallopt(3) and madvise(2). 32 MiB is the largest block that glibc will serve from its heap.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MADV_HUGEPAGE = 14
LARGEST_HEAP_BLOCK = 32 << 20
KEPT_BYTES = 256 << 20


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
    """An empty tensor. One too large for the heap asks for huge pages, as NumPy's arrays do."""
    tensor = like.new_empty(shape)
    if tensor.is_cpu and tensor.nbytes >= LARGEST_HEAP_BLOCK and (libc := _glibc()):
        to_page = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = tensor.data_ptr() + to_page, tensor.nbytes - to_page - mmap.PAGESIZE
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), MADV_HUGEPAGE)
    return tensor
