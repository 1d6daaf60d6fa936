"""Hide draws and checks of values from `torch.compile`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Tensor]


def untraced(result_like: Function) -> Callable[[Function], Function]:
    """Make a function one operator to `torch.compile`, which could not trace what it does."""

    def decorate(function: Function) -> Function:
        name = f"biotorch_assembly::{function.__name__.lstrip('_')}"
        operator = torch.library.custom_op(name, function, mutates_args=())
        operator.register_fake(result_like)

        def call(*arguments: Any) -> Tensor:
            # Calling the operator would import the compiler, which takes a second.
            return (operator if torch.compiler.is_compiling() else function)(*arguments)

        return call

    return decorate
