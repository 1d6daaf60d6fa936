"""The files that a model folder or an index of shards stands for."""

import os
from collections.abc import Sequence
from pathlib import Path

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.tensors import TensorSource

INDEX_SUFFIX = ".index.json"
# In order of preference: Hugging Face's names, then whatever safetensors the folder has.
FOLDER_PATTERNS = (
    "model.safetensors",
    f"model.safetensors{INDEX_SUFFIX}",
    "pytorch_model.bin",
    f"pytorch_model.bin{INDEX_SUFFIX}",
    f"*.safetensors{INDEX_SUFFIX}",
    "*.safetensors",
)


def files_of(path: TensorSource) -> Sequence[TensorSource]:
    if not isinstance(path, Path):
        return [path]
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        path = _main_file(path)
    return _shards(path) if path.name.endswith(INDEX_SUFFIX) else [path]


def _main_file(folder: Path) -> Path:
    found = next(filter(None, (sorted(folder.glob(pattern)) for pattern in FOLDER_PATTERNS)), [])
    if len(found) != 1:
        held = listing(sorted(file.name for file in folder.glob("*"))) or "nothing"
        raise AssemblyError(
            f"{folder} is not a file, nor a model folder with model.safetensors or an index of "
            f"shards. It holds {held}. Name a file, or [a,b] for several."
        )
    return found[0]


def _shards(index: Path) -> list[Path]:
    shard_of = read_document(index)[0].get("weight_map")
    names = list(shard_of.values()) if isinstance(shard_of, dict) else []
    if not names or not all(isinstance(name, str) and Path(name).name == name for name in names):
        raise AssemblyError(f"{index} must map tensors to files beside it, under `weight_map`.")
    shards = [index.parent / name for name in sorted(set(names))]
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise AssemblyError(
            f"{index} lists the shard {listing(missing)}, which is missing. Download it again."
        )
    return shards
