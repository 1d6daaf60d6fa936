"""SHA-256 of files and tensors."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from biotorch_assembly.errors import AssemblyError

# The coarsest file system clock. A file younger than this could change again under the same stamp.
CLOCK_TICK_NS = 2 * 10**9

_known: dict[tuple[int, ...], str] = {}


def file_digest(file: Path) -> str:
    """Read once per process for as long as the file stays as it is."""
    try:
        stamp = _stamp(file)
        if stamp in _known:
            return _known[stamp]
        settled = time.time_ns() - stamp[-1] > CLOCK_TICK_NS
        with file.open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
        if settled and _stamp(file) == stamp:
            _known[stamp] = digest
    except OSError as error:
        raise AssemblyError(f"Cannot read {file}: {error.strerror}.") from None
    return digest


def file_digests(files: Sequence[Path]) -> dict[str, str]:
    return {str(file): file_digest(file) for file in files}


@contextmanager
def hashing(files: Sequence[Path]) -> Iterator[Callable[[], dict[str, str]]]:
    """Hash files while the block reads them and computes. Yields what waits for the digests."""
    stamps = {file: _stamp(file) for file in files}
    pool = ThreadPoolExecutor(1)
    pending = {str(file): pool.submit(file_digest, file) for file in files}

    def digests() -> dict[str, str]:
        found = {name: future.result() for name, future in pending.items()}
        for file, stamp in stamps.items():
            # Not the last entry, which a new link or mode also changes.
            if not file.exists() or _stamp(file)[:-1] != stamp[:-1]:
                raise AssemblyError(f"{file} changed during the run. Run again once it is whole.")
        return found

    try:
        yield digests
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def tensor_digest(tensor: Tensor) -> str:
    """Of the elements in row-major order, as a safetensors file holds them."""
    return hashlib.sha256(
        tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data
    ).hexdigest()


def _stamp(file: Path) -> tuple[int, ...]:
    """Ends in the time of the last change, which, unlike mtime, `cp -p` cannot set back."""
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
