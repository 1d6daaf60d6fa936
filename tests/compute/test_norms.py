import pytest
import torch

from biotorch_assembly.compute import norms
from tests.compute.formulas import assert_same_function, normal


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_rms_norm_and_its_derivatives_also_at_a_row_of_zeros(monkeypatch):
    def ours(x):
        return norms.rms_norm(x, 0.03)

    def formula(x):
        return x / (x.square().mean(-1, keepdim=True) + 0.03).sqrt()

    monkeypatch.setattr(norms, "FEWER_PASSES_MIN_ELEMENTS", 1)
    (x,) = normal((2, 3, 5))
    x[1, 2] = 0
    assert_same_function(ours, formula, x)
    for derivative in (torch.func.jacfwd, torch.func.jacrev, torch.func.hessian):
        torch.testing.assert_close(derivative(ours)(x), derivative(formula)(x))
    assert torch.autograd.gradgradcheck(ours, x.requires_grad_())
