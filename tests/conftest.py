from importlib import import_module

import pytest
from hypothesis import settings

# The same examples on every run, and no verdict that depends on the machine's load.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

THRESHOLDS = {
    "compute.kernels": ["ONEDNN_MIN_WORK", "BATCHED_MIN_WIDTH", "MIN_BATCH", "MKL_MIN_WORK"],
    "compute.masking": ["CLEARED_BITS_MIN_ELEMENTS", "VECTOR_LENGTH"],
    "compute.norms": ["FEWER_PASSES_MIN_ELEMENTS"],
    "compute.products": ["ROUTED_MIN_ELEMENTS"],
    "compute.transposes": ["SHUFFLED_MIN_ELEMENTS"],
    "ops.triangle_attention": ["MANY_LOGITS", "FUSED_MIN_KEYS"],
}


@pytest.fixture
def large_routes(monkeypatch):
    """Send even the smallest tensors the way that large ones take."""
    for module, names in THRESHOLDS.items():
        for name in names:
            monkeypatch.setattr(import_module(f"biotorch_assembly.{module}"), name, 1)
