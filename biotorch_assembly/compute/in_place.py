"""Arithmetic that reuses part of a temporary, which keeps a tile in cache.

Autograd would copy the whole temporary to record a change to a part, so there it is not reused.
"""

from torch import Tensor


def add_over(part: Tensor, other: Tensor) -> Tensor:
    return part + other if part.requires_grad or other.requires_grad else part.add_(other)


def multiply_over(part: Tensor, other: Tensor) -> Tensor:
    return part * other if part.requires_grad or other.requires_grad else part.mul_(other)
