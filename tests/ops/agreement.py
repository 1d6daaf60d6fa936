"""What it means for two sets of named tensors to agree."""

import pytest
import torch

TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4}

each_dtype = pytest.mark.parametrize("dtype", TOLERANCES, ids=["float64", "float32"])


def assert_agree(actual, expected, dtype=torch.float64, *, exactly=False):
    """The same names and shapes, floats of `dtype`, and finite values within rounding."""
    assert actual.keys() == expected.keys()
    tolerance = 0 if exactly else TOLERANCES[dtype]
    for name, wanted in expected.items():
        assert actual[name].isfinite().all(), name
        torch.testing.assert_close(
            actual[name],
            wanted.to(dtype) if wanted.is_floating_point() else wanted,
            rtol=tolerance,
            atol=tolerance,
            msg=lambda problem, name=name: f"{name}: {problem}",
        )


def assert_matches_oracle(actual, expected, dtype=torch.float64):
    """Agreement, and exactly 0.0 in each result wherever the oracle left it so."""
    assert_agree(actual, expected, dtype)
    for name, wanted in with_gradients_of([], expected).items():
        assert not actual[name][wanted == 0].any(), name


def with_gradients_of(tensors, evaluated):
    """The results of an evaluation, and of its gradients only those of these tensors."""
    return {key: x for key, x in evaluated.items() if isinstance(key, str) or key[1] in tensors}
