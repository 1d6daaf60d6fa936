"""The message for a file that is not there."""

from difflib import get_close_matches
from pathlib import Path

from biotorch_assembly.errors import AssemblyError


def require_file(path: Path) -> None:
    if path.is_file():
        return
    if path.exists():
        raise AssemblyError(f"{path} is not a file. Name a file, such as one inside that folder.")
    neighbours = [neighbour.name for neighbour in path.parent.glob("*")]
    if "," in path.name:
        advice = "Write [a,b] to merge several files, or add -m to run each in turn."
    elif nearest := get_close_matches(path.name, neighbours, n=1, cutoff=0.85):
        advice = f"Did you mean {path.with_name(nearest[0])}?"
    else:
        advice = "Paths in a config are relative to that file, others to the working directory."
    raise AssemblyError(f"{path} does not exist. {advice}")
