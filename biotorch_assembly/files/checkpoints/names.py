"""A checkpoint's tensors under the names that one model's table uses."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.checkpoints.tables import Table
from biotorch_assembly.files.tensors import Header

MAX_BLOCKS = 4096


def unwrapped(headers: Mapping[str, Header], wrappers: Sequence[str]) -> dict[str, Header]:
    """From each file, what it holds under the first of `wrappers` that it has, or else all."""
    chosen = {
        header.source: f"{wrapper}."
        for wrapper in reversed(wrappers)
        for name, header in headers.items()
        if name.startswith(f"{wrapper}.")
    }
    return {
        name.removeprefix(wrapper): header
        for name, header in headers.items()
        if name.startswith(wrapper := chosen.get(header.source, ""))
    }


def dotted(typed: str) -> str:
    """A prefix, however it was spelt, as parts that each end in a dot."""
    return "".join(f"{part}." for part in re.findall(r"[^./:*\[\]]+", typed))


def without_rounds(path: str) -> str:
    """`trunk.2.transition.` as `trunk.transition.`"""
    return re.sub(r"(?<![^.])\d+\.", "", path)


def ends_with(scope: str, ending: str | None) -> bool:
    """Whether a table's `at` or `when` matches the name of a block."""
    return bool(_pattern(ending).search(scope))


@cache
def _pattern(ending: str | None) -> re.Pattern[str]:
    """An empty `ending` stands for the whole model, and None matches nothing."""
    return re.compile(rf"(^|\.)({ending})\.$" if ending else r"^\Z" if ending == "" else "(?!)")


def depths(names: Iterable[str]) -> dict[str, int]:
    """For each start of a name, how many numbered rounds follow it, which may be 0."""
    found: dict[str, int] = {}
    for scope in dict.fromkeys([name[: name.rfind(".") + 1] for name in names]):
        start = ""
        for part in scope.split("."):
            rounds = int(part[:9]) + 1 if part.isascii() and part.isdigit() else 0
            found[start] = max(found.get(start, 0), rounds)
            start += f"{part}."
    return found


class Names:
    def __init__(self, headers: Mapping[str, Header], table: Table, wrapper: str) -> None:
        """A `wrapper` that the user named comes before the table's."""
        self.table = table
        self.headers: dict[str, Header] = {}
        self.rivals: dict[str, Header] = {}
        """Second tensors for a name, as when a file has both its old and its new form."""
        wrappers = sorted(table.wrappers, key=lambda key: key != wrapper)
        for stored, whole in unwrapped(headers, wrappers).items():
            for name, header in self._unstacked(self._renamed(stored), whole):
                (self.rivals if name in self.headers else self.headers)[name] = header
        self._sorted = sorted(self.headers)
        self._depths = depths(self._sorted)
        self._endings: dict[str, bool] = {}

    def prefix(self, typed: str) -> str:
        """What a user typed, as the start of these names: empty, or ending in a dot."""
        typed = dotted(typed)
        wrapper = next((w for w in self.table.wrappers if typed.startswith(f"{w}.")), "")
        return self._renamed(typed.removeprefix(f"{wrapper}."))

    def under(self, prefix: str) -> list[str]:
        return self._sorted[
            bisect_left(self._sorted, prefix) : bisect_left(self._sorted, f"{prefix}\U0010ffff")
        ]

    def has_ending(self, ending: str) -> bool:
        if ending not in self._endings:
            self._endings[ending] = any(name.endswith(ending) for name in self._sorted)
        return self._endings[ending]

    def scopes_like(self, ending: str | None) -> list[str]:
        """The starts of names, each empty or with a dot at its end, that match a table's `at`."""
        return list(filter(_pattern(ending).search, self._depths))

    def depth(self, prefix: str) -> int:
        """How many numbered blocks follow the prefix."""
        depth = self._depths.get(prefix, 0)
        if depth > MAX_BLOCKS:
            raise AssemblyError(f"The checkpoint numbers more than {MAX_BLOCKS} blocks at {prefix}")
        return depth

    def _renamed(self, name: str) -> str:
        # torch.compile puts this segment into the names of a module that it wraps.
        name = name.replace("_orig_mod.", "")
        for old, new in self.table.renames.items():
            name = re.sub(old, new, name)
        return name

    def _unstacked(self, name: str, header: Header) -> Iterator[tuple[str, Header]]:
        scope = self.table.stacked and re.search(rf"(^|\.)({self.table.stacked})\.", name)
        # Only Haiku's names have slashes: OpenFold has a scope `extra_msa_stack` too.
        if scope and "/" in header.name and header.shape and header.shape[0] <= MAX_BLOCKS:
            for number in range(header.shape[0]):
                numbered = f"{name[: scope.end()]}{number}.{name[scope.end() :]}"
                yield numbered, header.transformed("select", 0, number)
        else:
            yield name, header
