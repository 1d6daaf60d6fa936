import math

import pytest
import torch
from torch.autograd import forward_ad

from biotorch_assembly.compute.masking import masked_softmax, zero_excluded
from tests.compute.formulas import assert_same_function, normal
from tests.ops.agreement import each_dtype

KEEP = torch.tensor([[True, False, True], [False, False, False], [True, True, True]])


@each_dtype
@pytest.mark.parametrize("payload", [math.nan, -math.inf, -1e38])
@pytest.mark.usefixtures("large_routes")
def test_zero_excluded_is_a_where(payload, dtype):
    (x,) = normal((3, 3, 4), dtype=dtype)
    x[~KEEP] = payload
    assert_same_function(lambda x: zero_excluded(x, KEEP), lambda x: x.where(KEEP[..., None], 0), x)


@pytest.mark.usefixtures("large_routes")
def test_zero_excluded_stops_a_nan_gradient():
    x = torch.ones(3, 3, requires_grad=True)
    zero_excluded(x, KEEP).backward(torch.where(KEEP, 1, math.nan))
    assert torch.equal(x.grad, KEEP.float())


# Forward mode makes torch load its own decompositions through the deprecated torch.jit.script.
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.usefixtures("large_routes")
def test_zero_excluded_in_forward_mode():
    x, tangent = normal((3, 3), (3, 3))
    with forward_ad.dual_level():
        result = zero_excluded(forward_ad.make_dual(x, tangent), KEEP)
        assert torch.equal(forward_ad.unpack_dual(result).tangent, tangent * KEEP)


@each_dtype
@pytest.mark.parametrize("level", [0, 1e4, -1e4, -1e12, -3e38])
def test_masked_softmax_ignores_excluded_logits_however_low_the_others_are(level, dtype):
    logits = torch.where(KEEP, level, 1e30).to(dtype)
    expected = logits.new_tensor([[1 / 2, 0, 1 / 2], [0, 0, 0], [1 / 3, 1 / 3, 1 / 3]])
    assert torch.equal(masked_softmax(logits, KEEP, dim=1), expected)
    assert torch.equal(masked_softmax(logits.T, KEEP.T, dim=0), expected.T)
