"""A module per kind of tensor file. Each has `contents(file)` and `read(file, names)`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

DTYPES = {
    "BOOL": torch.bool,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


def dtype_name(dtype: torch.dtype | None) -> str:
    return str(dtype).removeprefix("torch.")


DTYPES_BY_NAME = {dtype_name(dtype): dtype for dtype in DTYPES.values()}


class Contents(NamedTuple):
    tensors: Mapping[str, tuple[tuple[int, ...], torch.dtype | None]]
    """Each tensor's shape and dtype, which is None if no op takes it."""
    metadata: Mapping[str, Any]
