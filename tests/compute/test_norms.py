import pytest
import torch

from biotorch_assembly.compute import norms
from tests.compute.formulas import assert_same_function, normal


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_rms_norm_and_its_derivatives_also_at_a_row_of_zeros():
    def ours(x):
        return norms.rms_norm(x, 0.03)

    def formula(x):
        return x / (x.square().mean(-1, keepdim=True) + 0.03).sqrt()

    (x,) = normal((2, 3, 5))
    x[1, 2] = 0
    assert_same_function(ours, formula, x)
    for derivative in (torch.func.jacfwd, torch.func.jacrev, torch.func.hessian):
        torch.testing.assert_close(derivative(ours)(x), derivative(formula)(x))
    assert torch.autograd.gradgradcheck(ours, x.requires_grad_())


def test_the_layer_norm_of_one_channel_is_its_bias_and_has_no_gradient():
    x, scale, bias = normal((50, 1), (1,), (1,), dtype=torch.float32)
    result = norms.layer_norm(x.mul_(1000).requires_grad_(), scale, bias, 1e-5)
    assert torch.equal(result, bias.expand(50, 1))
    assert not torch.autograd.grad(result, x, x)[0].any()
