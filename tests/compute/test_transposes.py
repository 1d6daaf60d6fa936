import pytest

from biotorch_assembly.compute.transposes import channels_first, channels_last
from tests.compute.formulas import assert_same_function, normal
from tests.ops.agreement import each_dtype
from tests.ops.strategies import expanded, sliced, transposed


@pytest.mark.usefixtures("large_routes")
@each_dtype
@pytest.mark.parametrize("layout", [transposed, sliced, expanded])
@pytest.mark.parametrize("shape", [(19, 2, 3, 35), (5, 7), (1, 3, 4), (4, 3, 1), (1, 1, 1)])
def test_moving_the_channels_is_a_movedim(shape, layout, dtype):
    x = layout(*normal(shape, dtype=dtype), 1)
    assert_same_function(channels_last, lambda x: x.movedim(0, -1), x)
    assert_same_function(channels_first, lambda x: x.movedim(-1, 0), x)
