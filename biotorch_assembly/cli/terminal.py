"""Printing. Names and paths are the user's text: never markup, and never wrapped or cut."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

UNLIMITED_WIDTH = 10_000


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=UNLIMITED_WIDTH)


def _shown(text: str) -> str:
    """With paths relative to the working directory, and no character that steers a terminal."""
    if (here := Path.cwd()) != here.parent:
        text = re.sub(rf"(?<![^\s'\"\[(=]){re.escape(str(here))}[/\\]", "", text)
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str, style: str | None = None) -> None:
    _console().print(_shown(text), style=style)


def say_written(file: Path, old: Path | None) -> None:
    if old:
        say(f"The old {file.name} may hold changes of yours, so it is kept as {old}.", "yellow")
    say(f"Written to {file}")


def print_error(error: Exception) -> None:
    lines = str(error).split("\n")
    if isinstance(error, OSError) and error.filename:
        lines = [f"Cannot use {error.filename}: {error.strerror}."]
    _console(stderr=True).print(_shown("Error: " + "\n       ".join(lines)), style="red")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: int = 0) -> None:
    """A plain table whose last `numbers` columns are aligned to the right."""
    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(title, justify="right" if position >= len(header) - numbers else "left")
    for row in rows:
        table.add_row(*map(_shown, row))
    _console().print(table)
