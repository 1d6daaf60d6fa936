import torch

from biotorch_assembly.compute.layers import layer_norm
from tests.compute.formulas import normal


def test_the_layer_norm_of_one_channel_is_its_bias_and_has_no_gradient():
    x, scale, bias = normal((50, 1), (1,), (1,), dtype=torch.float32)
    result = layer_norm(x.mul_(1000).requires_grad_(), scale, bias, 1e-5)
    assert torch.equal(result, bias.expand(50, 1))
    assert not torch.autograd.grad(result, x, x)[0].any()
