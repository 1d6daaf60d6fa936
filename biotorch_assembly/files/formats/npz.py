"""NumPy's .npz archives, such as AlphaFold 2's parameters. Pickled arrays are never read."""

from collections.abc import Collection, Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy
import torch
from numpy.lib import format as npy
from torch import Tensor

from biotorch_assembly.files.formats import DTYPES_BY_NAME, Contents

NAME = ".npz file"
ADVICE = "Save arrays by name with numpy.savez."
# NumPy has no bfloat16, and saves JAX's as two raw bytes.
BFLOAT16 = "void16"


def contents(file: Path) -> Contents:
    tensors = {}
    with ZipFile(file) as archive:
        for entry in archive.namelist():
            with archive.open(entry) as stream:
                old = npy.read_magic(stream) == (1, 0)
                read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
                shape, _, dtype = read_header(stream)
            name = "bfloat16" if dtype.name == BFLOAT16 and not dtype.fields else dtype.name
            tensors[entry.removesuffix(".npy")] = shape, DTYPES_BY_NAME.get(name)
    return Contents(tensors, {})


def read(file: Path, names: Collection[str]) -> Iterator[tuple[str, Tensor]]:
    with numpy.load(file, allow_pickle=False) as archive:
        for name in names:
            array = archive[name]
            if array.dtype.name == BFLOAT16:
                yield name, torch.from_numpy(array.view("int16")).view(torch.bfloat16)
            else:
                yield name, torch.from_numpy(array.astype(array.dtype.name, copy=False))
