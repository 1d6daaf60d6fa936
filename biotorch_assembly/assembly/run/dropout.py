"""Which draw of dropout a call of a model uses."""

import torch

CALLS_REMEMBERED = 4096


class DropoutCalls:
    """Numbers a model's calls in training, so that each draws its own dropout.

    `torch.utils.checkpoint` repeats a call after restoring torch's random state, and needs the same
    draw again. So each call takes a token from that state, and a known token keeps its number.
    """

    def __init__(self) -> None:
        self._count = 0
        self._numbers: dict[int, int] = {}

    def next(self) -> int:
        if torch.compiler.is_compiling():  # It cannot branch on a token.
            self._count += 1
            return self._count - 1
        token = int(torch.randint(2**62, (), device="cpu"))
        if token not in self._numbers:
            if len(self._numbers) == CALLS_REMEMBERED:
                del self._numbers[next(iter(self._numbers))]
            self._numbers[token] = self._count
            self._count += 1
        return self._numbers[token]
