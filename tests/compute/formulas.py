"""Compare a fast function with the formula that it stands for."""

import torch

from tests.ops.agreement import assert_agree
from tests.ops.calls import cotangent


def normal(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype) for shape in shapes]


def assert_same_function(function, formula, *tensors):
    """The same value with and without autograd, and the same gradients."""

    def evaluated(function):
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        result = function(*leaves)
        gradients = torch.autograd.grad(result, leaves, cotangent(result))
        return {"untracked": function(*tensors), "tracked": result, **dict(enumerate(gradients))}

    assert_agree(evaluated(function), evaluated(formula), tensors[0].dtype)
