"""A summary or a report is written again and again, but never over what a user wrote or edited."""

import os
from hashlib import sha256
from itertools import count
from pathlib import Path

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.folder import replace_text, writing_to

SUPERSEDED = "superseded"
# In the head of every release's report.
REPORT_SIGN = " · biotorch-assembly</title>".encode()
SEAL = "\n<!-- SHA-256 of the above: {} -->\n"


def supersede(path: Path) -> Path:
    """Move aside what must make room: nothing is deleted."""
    folder = path.parent / SUPERSEDED
    places = (folder / f"{path.stem}.{n}{path.suffix}" for n in count(1))
    with writing_to(folder):
        folder.mkdir(exist_ok=True)
        return path.rename(next(place for place in places if not os.path.lexists(place)))


def text_digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()


def is_report(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return REPORT_SIGN in opened.read(4096)


def require_no_other_page(file: Path) -> None:
    if os.path.lexists(file) and not is_report(file):
        raise AssemblyError(f"{file} is not a report that this program wrote. Rename it first.")


def write_page(file: Path, page: str) -> Path | None:
    """Returns where the old report went, if it may have been edited."""
    require_no_other_page(file)
    moved = supersede(file) if file.exists() and not _is_sealed(file.read_bytes()) else None
    replace_text(file, page + SEAL.format(text_digest(page)))
    return moved


def _is_sealed(content: bytes) -> bool:
    page = content[: -len(SEAL.format(text_digest("")))]
    return content == page + SEAL.format(sha256(page).hexdigest()).encode()
