"""A folder or a glob under `inputs` stands for each of its files in turn."""

import glob
import os
import re
from pathlib import Path

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.sweep import is_written_by

SUFFIXES = (".safetensors", ".npz", ".pt", ".pth")
WILDCARD = re.compile(r"[*?]|\[.+\]")


def input_choices(name: str, out: Path) -> dict[str, str] | None:
    """The files that `name` stands for, each under a short label. None if it names just one."""
    path = Path(name)
    if not path.is_absolute():
        return None
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        files = {k: file for k, file in matches(path / "*").items() if k.lower().endswith(SUFFIXES)}
        if not files:
            raise AssemblyError(f"{path} holds no input files ({', '.join(SUFFIXES)}).")
        return files
    if os.path.lexists(path):
        return None
    files = {k: file for k, file in matches(path).items() if not is_written_by(out, Path(file))}
    if not files and re.search("[*?]", _root_and_pattern(path)[1]):
        raise AssemblyError(f"{path} matches no file.")
    return files or None


def matches(path: Path) -> dict[str, str]:
    """Folders that exist as typed are no patterns. Nor are brackets, if names have them."""
    root, pattern = _root_and_pattern(path)
    if not WILDCARD.search(pattern):
        return {}
    for each in (pattern.replace("[", "[[]"), pattern):
        names = glob.glob(each, root_dir=root, recursive=True)  # noqa: PTH207 (skips hidden files)
        if files := [name for name in names if not (root / name).is_dir()]:
            return {name: str(root / name) for name in sorted(set(files), key=_natural)}
    return {}


def _root_and_pattern(path: Path) -> tuple[Path, str]:
    root = next(filter(os.path.isdir, path.parents), path)
    return root, str(path.relative_to(root))


def _natural(name: str) -> tuple[str, str]:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name
