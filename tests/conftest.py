import pytest
from hypothesis import settings

from biotorch_assembly.compute import modes
from tests.own_ops import own_ops  # noqa: F401

# The same examples on every run, and no verdict that depends on the machine's load.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture
def large_routes(monkeypatch):
    """Send even the smallest tensors the way that large ones take."""
    monkeypatch.setattr(modes, "ALL_SIZES_ARE_LARGE", True)
