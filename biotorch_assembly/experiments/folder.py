"""A run folder is complete or marked as not, and a result in it is never overwritten."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from biotorch_assembly.errors import AssemblyError

OUTPUTS = "outputs.safetensors"
MANIFEST = "manifest.json"
INCOMPLETE = "INCOMPLETE"


def new_folder_name() -> Path:
    return Path("runs", f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}").absolute()


@contextmanager
def claimed(out: Path) -> Iterator[Path]:
    """A place to write a run's two files. They move into `out` only if the block succeeds."""
    staging = out / INCOMPLETE
    is_new = not os.path.lexists(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Of two runs that race for one folder, only one can make this.
        staging.mkdir()
    except OSError as error:
        if os.path.lexists(staging):
            raise AssemblyError(
                f"{out} belongs to a run that is still going or was killed. "
                f"Choose another out, or delete {staging} if that run is over."
            ) from None
        raise _unwritable(out, error) from None
    try:
        if any(os.path.lexists(out / name) for name in (OUTPUTS, MANIFEST)):
            raise AssemblyError(f"{out} already holds a result. Choose another out.")
        yield staging
        for name in (OUTPUTS, MANIFEST):
            with (staging / name).open("rb+") as file:
                os.fsync(file.fileno())
        # The manifest goes last: a folder that has one is whole.
        for name in (OUTPUTS, MANIFEST):
            (staging / name).rename(out / name)
    except OSError as error:
        raise _unwritable(out, error) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new:
            with suppress(OSError):  # It goes only if it is empty.
                out.rmdir()


def _unwritable(out: Path, error: OSError) -> AssemblyError:
    return AssemblyError(f"Cannot write to {out}: {error.strerror or error}. Choose another out.")
