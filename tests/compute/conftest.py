from importlib import import_module

import pytest

from biotorch_assembly.compute import kernels, masking, norms, products

# The package exports the op under its module's name.
triangle_attention = import_module("biotorch_assembly.ops.triangle_attention")


@pytest.fixture
def cleared_bits(monkeypatch):
    monkeypatch.setattr(masking, "CLEARED_BITS_MIN_ELEMENTS", 1)


@pytest.fixture(params=["onednn", "mkl", "plain"])
def route(request, monkeypatch, cleared_bits):
    """Send even the smallest tensors down the route that one CPU takes for large ones."""
    monkeypatch.setattr(kernels, "cpu_route", lambda: request.param)
    monkeypatch.setattr(kernels, "ONEDNN_MIN_WORK", 1)
    monkeypatch.setattr(kernels, "MIN_BATCH", 1)
    monkeypatch.setattr(kernels, "MKL_MIN_WORK", 1)
    monkeypatch.setattr(products, "ROUTED_MIN_ELEMENTS", 1)
    monkeypatch.setattr(norms, "FEWER_PASSES_MIN_ELEMENTS", 1)
    monkeypatch.setattr(triangle_attention, "MANY_LOGITS", 1)
    monkeypatch.setattr(kernels, "BATCHED_MIN_WIDTH", 1)
    return request.param
