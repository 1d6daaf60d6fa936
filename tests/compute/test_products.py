from unittest.mock import patch

import pytest
import torch

from biotorch_assembly.compute import kernels, products
from biotorch_assembly.compute.products import product
from tests.compute.formulas import assert_same_function, normal
from tests.ops.agreement import each_dtype
from tests.ops.strategies import expanded, sliced, transposed


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("layout", [transposed, sliced, expanded])
@pytest.mark.parametrize("with_bias", [True, False])
@pytest.mark.parametrize(
    ("shape", "columns"),
    [
        ((2, 3, 5), 4),
        ((1, 1), 1),
        ((7, 1), 3),
        ((1, 4), 2),
        ((3, 2), 65),
    ],
)
def test_linear_in_both_orders(shape, columns, with_bias, layout):
    def formula(x, weight, bias=0):
        return x @ weight + bias

    tensors = normal(shape, (shape[-1], columns), (columns,), dtype=torch.float32)
    tensors = [layout(tensor, 0) for tensor in tensors[: 2 + with_bias]]
    assert_same_function(products.linear, formula, *tensors)


@each_dtype
def test_only_float32_on_the_onednn_route_goes_to_onednn(route, dtype):
    with patch.object(kernels, "onednn_linear", wraps=kernels.onednn_linear) as onednn:
        products.linear(*normal((3, 2), (2, 4), dtype=dtype))
    assert onednn.called == (route == "onednn" and dtype == torch.float32)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("right_transposed", [False, True])
@pytest.mark.parametrize(("rows", "inner"), [(1, 4), (2, 4), (5, 4), (3, 1)])
def test_product(rows, inner, right_transposed):
    left, right = normal((6, rows, inner), (6, inner, 3))
    right = right.mT.contiguous().mT if right_transposed else right
    assert_same_function(product, torch.bmm, left, right)
    assert torch.autograd.gradgradcheck(product, [left.requires_grad_(), right.requires_grad_()])


@pytest.mark.parametrize(
    ("cpu", "vectors", "libraries", "expected"),
    [
        ("AMD EPYC 9654", "AVX512", True, "onednn"),
        ("AMD EPYC 9654", "AVX512", False, "plain"),
        ("AMD EPYC 7763", "AVX2", True, "plain"),
        ("Intel Xeon 8480", "AVX512", True, "mkl"),
        ("Apple M2", "DEFAULT", False, "plain"),
    ],
)
def test_the_route_follows_the_cpu(cpu, vectors, libraries, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": cpu})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    for library in (torch.backends.mkl, torch.backends.mkldnn):
        monkeypatch.setattr(library, "is_available", lambda: libraries)
    assert kernels.cpu_route.__wrapped__() == expected


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("layout", [transposed, sliced, expanded])
@pytest.mark.parametrize("dim", [-2, -1])
@pytest.mark.parametrize("batch", [(), (1,), (2, 3)])
@pytest.mark.parametrize("shared", [False, True])
def test_a_long_sum_of_float32_factors_in_any_layout(batch, shared, dim, layout):
    factors = normal((*batch, 3, 13), (13, 2) if shared else (*batch, 13, 2), dtype=torch.float32)
    assert_same_function(product, torch.matmul, *(layout(x, dim % x.ndim) for x in factors))
