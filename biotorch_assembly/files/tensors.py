"""Tensor files of any format: their headers, their tensors, and writing safetensors."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple
from zipfile import ZipFile

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files import formats
from biotorch_assembly.files.existing import require_content
from biotorch_assembly.files.state_dicts import StateDict

SYNTHETIC_KEY = "biotorch_assembly.synthetic"
DTYPES = formats.DTYPES
TensorSource = Path | StateDict
# What people name in place of a tensor file, by its first bytes.
MISTAKEN_FILES = {
    rb"version https://git-lfs": "is a Git LFS pointer. Fetch its tensors with `git lfs pull`.",
    rb"\x93NUMPY": "holds one unnamed array. Use numpy.savez(FILE, NAME=array).",
    rb"\x1f\x8b\x08": "is gzipped. Unpack it first.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page, from a failed download. Fetch it again.",
    rb"(>|data_|HEADER|ATOM )[\s -~]+$": "is a sequence or a structure. `featurize` reads those.",
    rb'\{\s*"[\s -~]+$': "is JSON, not tensors. For a model's config.json, name its folder.",
}


class Header(NamedTuple):
    """What is known of a tensor without reading it. `dtype` is None for one that no op takes."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype | None
    file: Path | None = None
    synthetic: bool = False
    transforms: tuple[tuple[Any, ...], ...] = ()
    """The tensor methods, each with its arguments, that lead from what is stored to `shape`."""
    state_dict: StateDict | None = None
    """Where the tensor is, if it is in no file."""

    @property
    def source(self) -> TensorSource | None:
        return self.file or self.state_dict

    @property
    def label(self) -> str:
        return f"{self.name} in {self.source.name}" if self.source else self.name

    def transformed(self, method: str, *arguments: Any) -> Header:
        stand_in = torch.empty((), dtype=torch.uint8, device="cpu").expand(self.shape)
        shape = tuple(getattr(stand_in, method)(*arguments).shape)
        return self._replace(shape=shape, transforms=(*self.transforms, (method, *arguments)))


def read_headers(files: Sequence[Path]) -> dict[str, Header]:
    return joined_headers([(file, read_contents(file)) for file in files])


def read_contents(source: TensorSource) -> formats.Contents:
    if isinstance(source, StateDict):
        return source.contents
    with _format_of(source) as reader:
        return reader.contents(source)


def read_metadata(file: Path) -> Mapping[str, Any]:
    """A safetensors file's metadata, or the numbers that a pickle holds beside its tensors."""
    return read_contents(file).metadata


def joined_headers(contents: Iterable[tuple[TensorSource, formats.Contents]]) -> dict[str, Header]:
    """The tensors of several files as one table. A name found in two is an error."""
    headers: dict[str, Header] = {}
    for source, (tensors, metadata) in contents:
        file, state_dict = (None, source) if isinstance(source, StateDict) else (source, None)
        synthetic = SYNTHETIC_KEY in metadata
        for twice in filter(headers.__contains__, tensors):
            raise AssemblyError(
                f"{twice} is in both {headers[twice].source} and {source}. "
                "Remove it from one, or leave one file out."
            )
        for name, (shape, dtype) in tensors.items():
            headers[name] = Header._make((name, shape, dtype, file, synthetic, (), state_dict))
    return headers


def read_tensors(
    wanted: Iterable[tuple[Header, torch.dtype | None]], device: torch.device
) -> list[Tensor]:
    """Each header's tensor, as the dtype beside it if there is one. No other tensor is read."""
    wanted = list(wanted)
    positions: dict[Any, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (header, _) in enumerate(wanted):
        positions[header.source][header.name].append(position)
    tensors: dict[int, Tensor] = {}
    for file, by_name in positions.items():
        for name, stored in _stored_tensors(file, list(by_name)):
            tensors |= {n: _prepared(stored, *wanted[n], device) for n in by_name[name]}
    return [tensors[position] for position in range(len(wanted))]


def write_tensors(
    tensors: Mapping[str, Tensor],
    file: Path,
    *,
    synthetic: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Save tensors of any strides, marked as made from random numbers if `synthetic`.

    Several metadata keys are written in random order, so the file's hash is stable only with one.
    """
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses two names for the same memory.
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    metadata = {**(metadata or {}), **({SYNTHETIC_KEY: "true"} if synthetic else {})}
    # safetensors writes with mode 0600; an empty file shows what the umask allows.
    file.touch()
    mode = stat.S_IMODE(file.stat().st_mode)
    try:
        save_file(separate, file, metadata=metadata or None)
    except SafetensorError as error:
        raise AssemblyError(f"Could not write {file}: {error}") from None
    file.chmod(mode)


@contextmanager
def new_file(file: Path, replaces: Callable[[Path], bool] = lambda file: False) -> Iterator[Path]:
    """A place to write `file`, which appears whole if the block succeeds.

    One that is there already is refused, unless `replaces` says that it may go.
    """

    def require_absent() -> None:
        if os.path.lexists(file) and (file.is_symlink() or not replaces(file)):
            raise AssemblyError(f"{file} exists already. Choose another name, or delete it.")

    require_absent()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".incomplete-", dir=file.parent) as folder:
            staged = Path(folder, file.name)
            yield staged
            with staged.open("rb+") as written:
                os.fsync(written.fileno())
            try:
                # Unlike a rename, a link cannot replace what another process wrote meanwhile.
                file.hardlink_to(staged)
            except OSError:  # That, or a file system without links.
                require_absent()
                staged.replace(file)
    except OSError as error:
        raise AssemblyError(f"Cannot write {file}: {error.strerror or error}.") from None


def _stored_tensors(source: TensorSource, names: list[str]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(source, StateDict):
        yield from ((name, source.tensors[name]) for name in names)
    else:
        with _format_of(source) as reader:
            yield from reader.read(source, names)


def _prepared(
    tensor: Tensor, header: Header, dtype: torch.dtype | None, device: torch.device
) -> Tensor:
    for method, *arguments in header.transforms:
        tensor = getattr(tensor, method)(*arguments)
    # A mapped tensor's alignment follows the header's length and changes the last bits of matrix
    # products. A copy is always aligned.
    return tensor.to(device, dtype, copy=True, memory_format=torch.contiguous_format)


@contextmanager
def _format_of(file: Path) -> Iterator[ModuleType]:
    """The file's reader. Whatever a damaged file makes it raise becomes a message."""
    require_content(file)
    reader = None
    try:
        reader = import_module(f"{formats.__name__}.{_format_name(file)}")
        yield reader
    except AssemblyError, MemoryError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or _cause(error)
        if reader is None or isinstance(error, PermissionError):
            raise AssemblyError(f"{file} cannot be read ({cause}). Is it whole?") from None
        raise AssemblyError(
            f"{file} is not a whole {reader.NAME} ({cause}). {reader.ADVICE}"
        ) from None


def _cause(error: Exception) -> str:
    # torch wraps the unpickler's one line in a page that advises running the file's code.
    return str(error.__context__ or error).partition("\n")[0].partition(". ")[0][:200]


def _format_name(file: Path) -> str:
    """By the first bytes, since .bin and .pt each stand for several formats."""
    with file.open("rb") as opened:
        start = opened.read(32)
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return "safetensors"
    for pattern, message in MISTAKEN_FILES.items():
        if re.match(pattern, start):
            raise AssemblyError(f"{file} {message}")
    if start.startswith(b"PK"):
        with ZipFile(file) as archive:
            return "npz" if all(n.endswith(".npy") for n in archive.namelist()) else "pickles"
    if b"\x80\x02" <= start[:2] <= b"\x80\x05":
        return "pickles"
    return "records" if {".bin", ".zst"} & set(file.suffixes) else "safetensors"
