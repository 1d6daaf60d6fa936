"""The one error type for a caller's mistake."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class AssemblyError(ValueError):
    """A wrong call, config or file. The message says what is wrong and what to do instead."""


@contextmanager
def prefixed(place: str, advice: str = "") -> Iterator[None]:
    """Say where any mistake inside happened, and what might mend it."""
    try:
        yield
    except AssemblyError as error:
        raise AssemblyError(f"{place}: {error} {advice}".strip()) from None


def is_out_of_memory(error: BaseException) -> bool:
    """Torch has no type of its own for a failed allocation on the CPU."""
    signs = ("can't allocate memory", "bad_alloc", "out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to a misspelt word, or else lists the choices."""
    names = list(choices)
    if nearest := get_close_matches(str(word), names, n=1, cutoff=0.7):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {listing(names, most=24)}." if names else "There are none."


def listing(names: Iterable[str], most: int = 6) -> str:
    """Names joined by commas, cut short when there are many."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
