"""safetensors files."""

from collections.abc import Collection, Iterator
from pathlib import Path

from safetensors import safe_open
from torch import Tensor

from biotorch_assembly.files.formats import DTYPES, Contents

NAME = "safetensors file"
ADVICE = "Save tensors with safetensors.torch.save_file."


def contents(file: Path) -> Contents:
    with safe_open(file, framework="pt") as opened:
        entries = {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118 (no dict)
        tensors = {n: (tuple(e.get_shape()), DTYPES.get(e.get_dtype())) for n, e in entries.items()}
        return Contents(tensors, opened.metadata() or {})


def read(file: Path, names: Collection[str]) -> Iterator[tuple[str, Tensor]]:
    with safe_open(file, framework="pt") as opened:
        yield from ((name, opened.get_tensor(name)) for name in names)
