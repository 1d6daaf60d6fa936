"""safetensors files: their headers, their tensors, and writing them."""

import stat
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.existing import require_file

# The only metadata key: several are written in random order, which would change the file's hash.
SYNTHETIC_KEY = "biotorch_assembly.synthetic"

DTYPES = {
    "BOOL": torch.bool,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


class Header(NamedTuple):
    """What is known of a tensor without reading it. `dtype` is None for one that no op takes."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype | None
    file: Path | None = None
    synthetic: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} in {self.file.name}" if self.file else self.name


def read_headers(files: Sequence[Path]) -> dict[str, Header]:
    """The tensors of several files as one table. A name found in two is an error."""
    headers: dict[str, Header] = {}
    for file in files:
        with _open(file) as opened:
            synthetic = SYNTHETIC_KEY in (opened.metadata() or {})
            for name in opened.keys():  # noqa: SIM118 (not a dict)
                if name in headers:
                    raise AssemblyError(
                        f"{name} is in both {headers[name].file} and {file}. "
                        "Remove it from one, or leave one file out."
                    )
                entry = opened.get_slice(name)
                dtype = DTYPES.get(entry.get_dtype())
                headers[name] = Header(name, tuple(entry.get_shape()), dtype, file, synthetic)
    return headers


def read_tensors(
    wanted: Iterable[tuple[Header, torch.dtype | None]], device: torch.device
) -> list[Tensor]:
    """Each header's tensor, as the dtype beside it if there is one."""
    tensors = []
    for file, group in groupby(wanted, key=lambda pair: pair[0].file):
        assert file is not None
        with _open(file) as opened:
            # A mapped tensor's alignment follows the header's length and changes the last bits of
            # matrix products. A copy is always aligned.
            tensors += [
                opened.get_tensor(header.name).to(device, dtype, copy=True)
                for header, dtype in group
            ]
    return tensors


def write_tensors(tensors: Mapping[str, Tensor], file: Path, *, synthetic: bool = False) -> None:
    """Save tensors of any strides, marked as made from random numbers if `synthetic`."""
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses two names for the same memory.
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    # safetensors writes with mode 0600; an empty file shows what the umask allows.
    file.touch()
    mode = stat.S_IMODE(file.stat().st_mode)
    try:
        save_file(separate, file, metadata={SYNTHETIC_KEY: "true"} if synthetic else None)
    except SafetensorError as error:
        raise AssemblyError(f"Could not write {file}: {error}") from None
    file.chmod(mode)


def _open(file: Path) -> Any:
    require_file(file)
    try:
        return safe_open(file, framework="pt")
    except (SafetensorError, OSError) as error:
        raise AssemblyError(
            f"{file} is not a whole safetensors file ({error}). "
            "Save tensors with safetensors.torch.save_file."
        ) from None
