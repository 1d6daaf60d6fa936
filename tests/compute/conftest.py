import pytest

from biotorch_assembly.compute import kernels


@pytest.fixture(params=["onednn", "mkl", "plain"])
def route(request, monkeypatch, large_routes):
    """One CPU's kernels, whichever this machine has."""
    monkeypatch.setattr(kernels, "cpu_route", lambda: request.param)
    return request.param
