import pytest

from biotorch_assembly.compute import kernels, norms, products


@pytest.fixture(params=["onednn", "mkl", "plain"])
def route(request, monkeypatch):
    """Send even the smallest product down one CPU's route."""
    monkeypatch.setattr(kernels, "cpu_route", lambda: request.param)
    monkeypatch.setattr(kernels, "ONEDNN_MIN_WORK", 1)
    monkeypatch.setattr(kernels, "MIN_BATCH", 1)
    monkeypatch.setattr(kernels, "MKL_MIN_WORK", 1)
    monkeypatch.setattr(products, "ROUTED_MIN_ELEMENTS", 1)
    monkeypatch.setattr(norms, "FEWER_PASSES_MIN_ELEMENTS", 1)
    return request.param
