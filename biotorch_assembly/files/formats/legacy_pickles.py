"""What `torch.save` wrote before torch 1.6. Torch itself now opens that only by running its code.

The file is five pickles (a magic number, a version, the machine, the object, the storages' keys),
then each storage as its length and its bytes.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGES = {
    "Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16",
    "Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8",
    "Bool": "bool",
}  # fmt: skip


def load(file: Path) -> Any:
    storages: dict[str, Tensor] = {}
    with file.open("rb") as stream:
        pickles = (_Unpickler(stream, storages, file.stat().st_size).load() for _ in range(5))
        if next(pickles) != MAGIC_NUMBER:
            raise ValueError("it is another kind of pickle")
        _, _, saved, keys = pickles
        if sorted(keys) != sorted(storages):
            raise ValueError("its storages are not those of its tensors")
        for storage in map(storages.__getitem__, keys):
            length, data = len(storage).to_bytes(8, "little"), storage.view(torch.uint8)
            if stream.read(8) != length or stream.readinto(data.numpy().data) != len(data):
                raise ValueError("it ends within a tensor")
    return saved


class _Unpickler(pickle.Unpickler):
    """Knows only dictionaries and tensors. Its functions are new, so a file can alter nothing."""

    def __init__(self, stream: IO[bytes], storages: dict[str, Tensor], file_bytes: int) -> None:
        super().__init__(stream, encoding="utf-8")
        self.storages, self.bytes_left = storages, file_bytes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return lambda items=(): OrderedDict(items)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda flat, at, shape, strides, *_: flat.as_strided(shape, strides, at)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name.removesuffix("Storage") in STORAGES:
                return STORAGES[name.removesuffix("Storage")]
        raise ValueError(f"it names {module}.{name}")

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype_name, key, _, length, view = pid
        if key not in self.storages:
            dtype = {name: getattr(torch, name) for name in STORAGES.values()}[dtype_name]
            self.bytes_left -= length * dtype.itemsize
            if self.bytes_left < 0:
                raise ValueError("it ends within a tensor")
            self.storages[key] = torch.empty(length, dtype=dtype, device="cpu")
        if view is not None:
            raise ValueError("it is from before torch 0.4")
        return self.storages[key]
