"""What `torch.save` writes, opened without running or importing anything that it names."""

import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

import numpy
import torch
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.formats import Contents, legacy_pickles
from biotorch_assembly.files.state_dicts import contents_of, leaves

NAME = "torch.save file that can be opened without running code"
ADVICE = (
    "If you trust it, load it where it was made, with torch.load(FILE, weights_only=False), and "
    "save its dictionary of tensors with safetensors.torch.save_file."
)
# From protocol 4 on, every pickle has opcodes that torch's restricted unpickler lacks.
MAX_PROTOCOL = 3


def contents(file: Path) -> Contents:
    found = contents_of(_entries(file))
    if not found.tensors:
        raise AssemblyError(
            f"{file} holds no dictionary of tensors. Save one, as in "
            "torch.save(model.state_dict(), FILE) or torch.save({'pair': pair}, FILE)."
        )
    return found


def read(file: Path, names: Collection[str]) -> Iterator[tuple[str, Tensor]]:
    entries = _entries(file)
    return ((name, entries[name].detach()) for name in names)


class _Inert:
    """Stands in for each class and function that torch does not vouch for, such as a config's."""

    def __new__(cls, *arguments: Any) -> Any:
        # The one type that torch's unpickler lets a file give both items and attributes.
        return OrderedDict()


class _InertArray:
    """Likewise for NumPy's arrays, scalars and dtypes. It only keeps what the file says of them."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _decoded(value: Any) -> Any:
    """A pickled NumPy array of numbers as a tensor, and anything else as it is."""
    match value:
        case _InertArray(
            state=(
                1,
                shape,
                _InertArray(arguments=(str(code), *_), state=(_, str(byte_order), *_)),
                is_fortran,
                data,
            )
        ) if re.fullmatch("b1|[iu][1248]|f[248]", code) and (isinstance(data, bytes) or 0 in shape):
            # Protocol 2 writes empty bytes as a call, which has become an inert stand-in.
            array = numpy.frombuffer(data or b"", byte_order + code).astype(code)
            return torch.from_numpy(array.reshape(shape, order="F" if is_fortran else "C"))
    return value


def _entries(file: Path) -> dict[str, Any]:
    status = file.stat()
    return _load(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=2)
def _load(file: Path, _version: tuple[int, ...]) -> dict[str, Any]:
    """Tensors are mapped, not read, except in the format from before torch 1.6."""
    zipped = is_zipfile(file)
    if (protocol := _protocol(file, zipped)) > MAX_PROTOCOL:
        raise AssemblyError(
            f"{file} was saved with pickle protocol {protocol}, which torch cannot open without "
            f"running code. {ADVICE} torch.save with its default protocol, 2, also serves."
        )
    saved = _load_archive(file) if zipped else legacy_pickles.load(file)
    entries = leaves(saved) if isinstance(saved, dict) else ()
    return {name: _decoded(value) for _, name, value in entries}


def _load_archive(file: Path) -> Any:
    foreign = get_unsafe_globals_in_checkpoint(file)
    stand_ins: Any = [(_InertArray if n.startswith("numpy.") else _Inert, n) for n in foreign]
    with safe_globals(stand_ins), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.load(file, map_location="cpu", weights_only=True, mmap=True)


def _protocol(file: Path, zipped: bool) -> int:
    """The second byte of a pickle. An archive that has none is left for torch to refuse."""
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(file.open("rb"))
        if zipped:
            archive = stack.enter_context(ZipFile(stream))
            if not (pickles := [n for n in archive.namelist() if n.endswith("/data.pkl")]):
                return 0
            stream = stack.enter_context(archive.open(pickles[0]))
        start = stream.read(2)
    return start[1] if start[:1] == pickle.PROTO else 0
