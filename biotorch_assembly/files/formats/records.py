"""AlphaFold 3's .bin and .bin.zst: a run of records, each an array named `scope:name`."""

import io
import os
import struct
from collections.abc import Collection, Iterator
from compression import zstd
from pathlib import Path

import torch
from torch import Tensor

from biotorch_assembly.files.formats import DTYPES_BY_NAME, Contents

NAME = "AlphaFold 3 parameter file"
ADVICE = "If it came in numbered parts, concatenate them first."
ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"
# The byte lengths of the scope, the name and the dtype; the rank; the byte length of the data.
LENGTHS = struct.Struct("<5i")
MAX_LENGTH = 4096

Record = tuple[str, tuple[int, ...], torch.dtype | None, bytes]


def contents(file: Path) -> Contents:
    return Contents({name: (shape, dtype) for name, shape, dtype, _ in _records(file, ())}, {})


def read(file: Path, names: Collection[str]) -> Iterator[tuple[str, Tensor]]:
    for name, shape, dtype, data in _records(file, names):
        if dtype and name in names:
            yield name, torch.frombuffer(bytearray(data), dtype=dtype).view(shape)


def _records(file: Path, wanted: Collection[str]) -> Iterator[Record]:
    with file.open("rb") as raw:
        stream: io.BufferedIOBase = raw
        if raw.peek().startswith(ZSTANDARD_MAGIC):
            stream = zstd.open(raw)
        while lengths := stream.read(LENGTHS.size):
            *texts, rank, size = LENGTHS.unpack(lengths)
            if size < 0 or not all(0 <= length <= MAX_LENGTH for length in (*texts, rank)):
                raise ValueError("a record has impossible lengths")
            scope, leaf, dtype = (stream.read(length).decode() for length in texts)
            name, shape = f"{scope}:{leaf}", struct.unpack(f"<{rank}i", stream.read(4 * rank))
            if min(shape, default=0) < 0:
                raise ValueError(f"{name} has an impossible shape")
            # Of other records only the last byte is read, which shows that they are whole.
            skipped = 0 if name in wanted else max(size - 1, 0)
            stream.seek(skipped, os.SEEK_CUR)
            data = stream.read(size - skipped)
            if len(data) < size - skipped:
                raise ValueError(f"it ends within {name}")
            yield name, shape, DTYPES_BY_NAME.get(dtype), data
