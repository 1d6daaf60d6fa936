"""Random draws keyed by the seed and a name, so that adding a step changes no other's."""

import math
from collections.abc import Sequence
from hashlib import sha256

import torch
from torch import Tensor

from biotorch_assembly.ops.declare.signature import Kind

# A random mask that a source names keeps this share of its entries.
RANDOM_MASK_KEEP = 0.9


def generator(seed: int, name: str) -> torch.Generator:
    """A CPU generator: the same draws serve every device."""
    digest = sha256(f"{seed}/{name}".encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8], "little"))


def _normal(shape: Sequence[int], seed: int, name: str) -> Tensor:
    """Always drawn in float32, so that a float64 run sees the same numbers."""
    return torch.randn(shape, generator=generator(seed, name), dtype=torch.float32, device="cpu")


def random_parameter(name: str, shape: Sequence[int], seed: int) -> Tensor:
    """Scaled to keep activations near 1, and never zero: a zero projection hides every bug."""
    normal = _normal(shape, seed, f"weights/{name}")
    if normal.ndim > 1:
        return normal / math.sqrt(len(normal))
    return normal * 0.1 + name.endswith("scale")


def random_input(name: str, kind: Kind, shape: Sequence[int], seed: int, bound: int) -> Tensor:
    """An index is sorted, and less than `bound`."""
    normal = _normal(shape, seed, f"inputs/{name}")
    if kind == "float":
        return normal
    uniform = torch.special.ndtr(normal)
    if kind == "mask":
        return uniform < RANDOM_MASK_KEEP
    return (uniform * bound).long().clamp_(max=bound - 1).sort().values
