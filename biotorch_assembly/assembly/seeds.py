"""Random draws keyed by the seed and a name, so that adding a step changes no other's."""

from hashlib import sha256

import torch


def generator(seed: int, name: str) -> torch.Generator:
    """A CPU generator: the same draws serve every device."""
    digest = sha256(f"{seed}/{name}".encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8], "little"))
