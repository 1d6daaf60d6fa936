"""The memory limit that Docker or Slurm sets on this process. See cgroups(7)."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OWN_GROUPS = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")


def memory_limit() -> int | None:
    """The lowest limit, in bytes, of the process's cgroup and those around it."""
    limits = []
    for file in _limit_files():
        with suppress(OSError, ValueError):  # A group without a limit has no file, or says "max".
            limits.append(int(file.read_bytes()))
    return min(limits, default=None)


def _limit_files() -> Iterator[Path]:
    try:
        lines = OWN_GROUPS.read_text(errors="surrogateescape").splitlines()
    except OSError:  # Not Linux.
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 has a tree for each controller. A container may see its own group as the root.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        yield from (MOUNT / controllers / folder / name for folder in (group, *group.parents))
