"""Fresh pages cost more than most arithmetic on them, so reuse them or take huge ones."""

import ctypes
import mmap
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from biotorch_assembly.compute.allocator import GLIBC, LARGEST_HEAP_BLOCK

MADV_HUGEPAGE = 14  # From madvise(2).


@cache
def warm_heap() -> None:
    """By default glibc keeps twice the largest block freed so far, so free a large one."""
    torch.empty(LARGEST_HEAP_BLOCK - (1 << 20), dtype=torch.uint8, device="cpu")


def new_result(like: Tensor, shape: Sequence[int]) -> Tensor:
    """An empty tensor. One too large for the heap asks for huge pages, as NumPy's arrays do."""
    tensor = like.new_empty(shape)
    if GLIBC and like.is_cpu and tensor.nbytes >= LARGEST_HEAP_BLOCK:
        to_page = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = tensor.data_ptr() + to_page, tensor.nbytes - to_page - mmap.PAGESIZE
        GLIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), MADV_HUGEPAGE)
    return tensor
