"""Fresh pages cost more than most arithmetic on them, so reuse them or take huge ones."""

import ctypes
import mmap
import platform
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

# From mallopt(3) and madvise(2). Left to itself, glibc serves no block over 32 MiB from its heap.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, MADV_HUGEPAGE = -1, -3, 14
LARGEST_HEAP_BLOCK = 32 << 20
KEPT_BYTES = 256 << 20

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory for the next tile. This lasts for the whole process.

    So it is for a program's entry point to call, and never for a library function.
    """
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)


@cache
def warm_heap() -> None:
    """By default glibc keeps twice the largest block freed so far, so free a large one."""
    torch.empty(LARGEST_HEAP_BLOCK - (1 << 20), dtype=torch.uint8, device="cpu")


def new_result(like: Tensor, shape: Sequence[int]) -> Tensor:
    """An empty tensor. One too large for the heap asks for huge pages, as NumPy's arrays do."""
    tensor = like.new_empty(shape)
    if _GLIBC and like.is_cpu and tensor.nbytes >= LARGEST_HEAP_BLOCK:
        to_page = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = tensor.data_ptr() + to_page, tensor.nbytes - to_page - mmap.PAGESIZE
        _GLIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), MADV_HUGEPAGE)
    return tensor
