"""Where a named file is, and the message for one that is not there, or is empty."""

import os
from difflib import get_close_matches
from pathlib import Path

from biotorch_assembly.errors import AssemblyError


def require_file(path: Path) -> None:
    if path.is_file():
        return
    if path.exists():
        raise AssemblyError(f"{path} is not a file. Name a file, such as one inside that folder.")
    neighbours = next(os.walk(path.parent), ("", [], []))[2]
    if "," in path.name:
        advice = "Write [a,b] to merge several files, or add -m to run each in turn."
    elif nearest := get_close_matches(path.name, neighbours, n=1, cutoff=0.85):
        advice = f"Did you mean {path.with_name(nearest[0])}?"
    else:
        advice = "Paths in a config are relative to that file, others to the working directory."
    raise AssemblyError(f"{path} does not exist. {advice}")


def require_content(path: Path) -> None:
    require_file(path)
    if not path.stat().st_size:
        raise AssemblyError(f"{path} is empty. Save or download it again.")


def absolute_path(name: str, file: Path | None = None) -> Path:
    """Relative to the file that holds the name, or else to the working directory."""
    # Unlike Path.expanduser, this leaves a name such as ~backup alone instead of raising.
    path = (file.parent if file else Path()) / os.path.expanduser(name)  # noqa: PTH111
    # A file that is a link keeps its own name and folder.
    return Path(os.path.realpath(path.parent), path.name)
