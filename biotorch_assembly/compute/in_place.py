"""Arithmetic that overwrites its first argument, a temporary, which keeps a tile in cache."""

import torch
from torch import Tensor

from biotorch_assembly.compute.modes import is_plain


def multiply_over(x: Tensor, other: Tensor) -> Tensor:
    return x * other if torch.is_grad_enabled() or is_plain(other) else x.mul_(other)


def add_to_product(x: Tensor, other: Tensor | None) -> Tensor:
    """A matrix product is no view and its gradients do not need it, so autograd copies nothing."""
    if other is None:
        return x
    return x + other if is_plain(other) else x.add_(other)
