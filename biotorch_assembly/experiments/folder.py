"""A run folder is complete or marked as not, and a result in it is never overwritten."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from biotorch_assembly.errors import AssemblyError

OUTPUTS = "outputs.safetensors"
VIEWS = "views.safetensors"
REAL = "real_positions.safetensors"
TENSOR_FILES = (VIEWS, REAL, OUTPUTS)
BUNDLE = "bundle"
MANIFEST = "manifest.json"
INCOMPLETE = "INCOMPLETE"
SWEEP = "sweep.json"
REPORT = "report.html"
LOCK = ".lock"


def new_folder_name() -> Path:
    return Path("runs", f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}").absolute()


def holds_result(out: Path) -> bool:
    return any(os.path.lexists(out / name) for name in (*TENSOR_FILES, MANIFEST))


@contextmanager
def claimed(out: Path, *, bundle: bool = False) -> Iterator[Path]:
    """A place to write a run's files. They move into `out` only if the block succeeds."""
    staging = out / INCOMPLETE
    is_new = not os.path.lexists(out)
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
        try:
            # Of two runs that race for one folder, only one can make this.
            staging.mkdir()
        except FileExistsError:
            raise AssemblyError(
                f"{out} belongs to a run that is still going or was killed. "
                f"Choose another out, or delete {staging} if that run is over."
            ) from None
        try:
            with locked(staging):
                _require_free(out, bundle)
                yield staging
                _require_free(out, bundle)
                _publish(staging, out)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if is_new:
                with suppress(OSError):  # It goes only if it is empty.
                    out.rmdir()


def _require_free(out: Path, bundle: bool) -> None:
    for name in (*TENSOR_FILES, MANIFEST, SWEEP):
        if os.path.lexists(out / name):
            raise AssemblyError(
                f"{out} already holds a result, or another file named {name}. Choose another out."
            )
    if bundle and os.path.lexists(out / BUNDLE):
        raise AssemblyError(f"{out / BUNDLE} is in the way. Choose another out.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Show that a live process works in `folder`. The system lets go when that one is killed."""
    # Taking a lock may empty its file.
    if (file := folder / LOCK).is_file() and file.stat().st_size:
        raise AssemblyError(f"{file} is in the way. Rename it, or choose another out.")
    try:
        lock = FileLock(file).acquire(timeout=0)
    except Timeout:
        raise AssemblyError(
            f"{folder} belongs to a run that is still going. Wait for it, or choose another out."
        ) from None
    with lock:
        yield


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AssemblyError(
            f"Cannot write to {out}: {error.strerror or error}. Choose another out."
        ) from None


def replace_text(file: Path, text: str) -> None:
    """The file holds its old text or all of the new, whenever the process dies."""
    partial = file.with_name(f".{uuid4().hex}.partial")
    with writing_to(file.parent):
        try:
            partial.write_bytes(text.encode(errors="backslashreplace"))
            _flush(partial)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


def _publish(staging: Path, out: Path) -> None:
    # The manifest goes last: a folder that has one is whole.
    names = [name for name in (BUNDLE, *TENSOR_FILES, MANIFEST) if (staging / name).exists()]
    for file in staging.rglob("*.*"):
        if file.name != LOCK:
            _flush(file)
    moved = []
    try:
        for name in names:
            moved.append((staging / name).rename(out / name))
    except BaseException:
        for path in reversed(moved):
            path.rename(staging / path.name)
        raise


def _flush(file: Path) -> None:
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
