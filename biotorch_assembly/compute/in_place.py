"""Arithmetic that overwrites its first argument, a temporary, which keeps a tile in cache.

Where autograd would copy the temporary to record the change, the result is a new tensor.
"""

import torch
from torch import Tensor
from torch.nn.functional import silu

from biotorch_assembly.compute.modes import is_transformed


def add_over(x: Tensor, other: Tensor | float) -> Tensor:
    return x + other if torch.is_grad_enabled() else x.add_(other)


def add_to_product(x: Tensor, other: Tensor | None) -> Tensor:
    """A matrix product is no view and its gradients do not need it, so autograd copies nothing."""
    if other is None:
        return x
    return x + other if is_transformed(other) else x.add_(other)


def multiply_over(x: Tensor, other: Tensor | float) -> Tensor:
    return x * other if torch.is_grad_enabled() else x.mul_(other)


def sigmoid_over(x: Tensor) -> Tensor:
    return x.sigmoid() if _is_recorded_view(x) else x.sigmoid_()


def relu_over(x: Tensor) -> Tensor:
    return x.relu() if _is_recorded_view(x) else x.relu_()


def silu_over(x: Tensor) -> Tensor:
    return silu(x, inplace=not torch.is_grad_enabled())


def _is_recorded_view(x: Tensor) -> bool:
    return torch.is_grad_enabled() and x._base is not None
