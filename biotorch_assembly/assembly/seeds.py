"""Random draws keyed by the seed and a name, so that adding a step changes no other's."""

from hashlib import sha256

import torch

CALLS_REMEMBERED = 4096


def generator(seed: int, name: str) -> torch.Generator:
    """A CPU generator: the same draws serve every device."""
    digest = sha256(f"{seed}/{name}".encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8], "little"))


class DropoutCalls:
    """Numbers a model's calls in training, so that each draws its own dropout.

    `torch.utils.checkpoint` repeats a call after restoring torch's random state, and needs the same
    draw again. So each call takes a token from that state, and a known token keeps its number.
    """

    def __init__(self) -> None:
        self._count = 0
        self._numbers: dict[int, int] = {}

    def next(self) -> int:
        token = int(torch.randint(2**62, (), device="cpu"))
        if token not in self._numbers:
            if len(self._numbers) == CALLS_REMEMBERED:
                del self._numbers[next(iter(self._numbers))]
            self._numbers[token] = self._count
            self._count += 1
        return self._numbers[token]
