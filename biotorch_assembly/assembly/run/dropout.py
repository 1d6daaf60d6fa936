"""Which draw of dropout a call of a model uses."""

from weakref import WeakValueDictionary

import torch
from torch import Tensor

from biotorch_assembly.assembly.untraced import untraced

CALLS_REMEMBERED = 4096


class DropoutCalls:
    """Numbers a model's calls in training, so that each draws its own dropout.

    `torch.utils.checkpoint` repeats a call after restoring torch's random state, and needs the same
    draw again. So each call takes a token from that state, and a known token keeps its number.
    """

    _count: int
    _numbers: dict[int, int]

    def __new__(cls) -> DropoutCalls:
        calls = super().__new__(cls)
        _BY_ID[id(calls)] = calls  # A compiled graph can hold the id, but not the object.
        calls.restart()
        return calls

    def restart(self) -> None:
        self._count, self._numbers = 0, {}

    def next(self) -> Tensor:
        if torch.compiler.is_exporting():
            return torch.tensor(self._count, device="cpu")
        return _call_number(torch.randint(2**62, (), device="cpu"), id(self))

    def number(self, token: int) -> int:
        if token not in self._numbers:
            if len(self._numbers) == CALLS_REMEMBERED:
                del self._numbers[next(iter(self._numbers))]
            self._numbers[token] = self._count
            self._count += 1
        return self._numbers[token]


_BY_ID: WeakValueDictionary[int, DropoutCalls] = WeakValueDictionary()


@untraced(lambda token, _: token.clone())
def _call_number(token: Tensor, calls: int) -> Tensor:
    return torch.tensor(_BY_ID[calls].number(int(token)), device="cpu")
