import pytest

from biotorch_assembly.compute import batched, products


@pytest.fixture(params=["onednn", "mkl", "plain"])
def route(request, monkeypatch):
    """Send even the smallest product down one CPU's route."""
    monkeypatch.setattr(products, "cpu_route", lambda: request.param)
    monkeypatch.setattr(products, "ONEDNN_MIN_WORK", 1)
    monkeypatch.setattr(batched, "MIN_BATCH", 1)
    monkeypatch.setattr(batched, "MKL_MIN_WORK", 1)
    return request.param
