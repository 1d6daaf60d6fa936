"""Arithmetic that overwrites its first argument, a temporary, which keeps a tile in cache.

Autograd would copy a whole temporary to record a change to a view of it, so there it does not.
"""

import torch
from torch import Tensor
from torch.nn.functional import silu


def add_over(x: Tensor, other: Tensor) -> Tensor:
    return x + other if torch.is_grad_enabled() else x.add_(other)


def multiply_over(x: Tensor, other: Tensor | float) -> Tensor:
    return x * other if torch.is_grad_enabled() else x.mul_(other)


def sigmoid_over(x: Tensor) -> Tensor:
    return x.sigmoid() if torch.is_grad_enabled() else x.sigmoid_()


def relu_over(x: Tensor) -> Tensor:
    return x.relu() if torch.is_grad_enabled() else x.relu_()


def silu_over(x: Tensor) -> Tensor:
    return silu(x, inplace=not torch.is_grad_enabled())
