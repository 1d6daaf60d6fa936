"""A finished run, read back from its folder. Keys that a release did not write have defaults."""

import json
import math
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.digests import tensor_digest
from biotorch_assembly.experiments.documents import Document
from biotorch_assembly.experiments.folder import INCOMPLETE, MANIFEST, OUTPUTS, REAL, SWEEP
from biotorch_assembly.experiments.manifest import FORMAT_VERSION
from biotorch_assembly.experiments.names import Names
from biotorch_assembly.experiments.views import Axis
from biotorch_assembly.files.tensors import read_headers, read_tensors


class FileRecord(BaseModel):
    sha256: str


class StepRecord(BaseModel):
    name: str
    op: str
    sizes: dict[str, int]
    masks: dict[str, str]
    seconds: float
    reads: dict[str, Document] = {}
    gives: dict[str, Document] = {}


class OutputRecord(BaseModel):
    shape: list[int]
    dtype: str
    mean: float
    std: float
    min: float
    max: float
    sha256: str | None = None
    real_elements: int | None = None


class ViewRecord(BaseModel):
    title: str
    axes: tuple[Axis, Axis, Axis, Axis]


class Manifest(BaseModel):
    created: str
    command: list[str]
    config: Document
    synthetic_inputs: bool
    untrained_parameters: bool
    notes: list[str]
    files: dict[str, FileRecord]
    steps: list[StepRecord]
    outputs: dict[str, OutputRecord]
    environment: Document
    entropy: dict[str, float] = {}
    peak_memory_bytes: int | None = None
    views: dict[str, ViewRecord] | None = None
    names: Names = {}
    bundle: dict[str, FileRecord] = {}

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def conditions(self) -> Document:
        """What the last bits depend on besides the maths."""
        return self.environment | {key: self.config.get(key) for key in ("device", "threads")}

    @property
    def digests(self) -> dict[str, str]:
        return {name: file.sha256 for name, file in self.files.items()}


class TensorFile(Mapping[str, Tensor]):
    """Reads a tensor only when it is asked for, so that large files need little memory."""

    def __init__(self, file: Path, real: Mapping[str, Tensor] | None = None) -> None:
        self.headers = read_headers([file])
        self._loaded: dict[str, Tensor] = {}
        self.real = real
        """Of a run's outputs: the mask of each that has padding. None if that is not known."""

    def loaded(self) -> TensorFile:
        """Read whole, for use again and again, whatever becomes of the file."""
        self._loaded = dict(self)
        return self

    def __getitem__(self, name: str) -> Tensor:
        if name in self._loaded:
            return self._loaded[name]
        return read_tensors([(self.headers[name], None)], torch.device("cpu"))[0]

    def __contains__(self, name: object) -> bool:
        return name in self.headers

    def __iter__(self) -> Iterator[str]:
        return iter(self.headers)

    def __len__(self) -> int:
        return len(self.headers)


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    manifest: Manifest

    def outputs(self) -> TensorFile:
        """With their masks, unless those were deleted or a release before 0.4 stored none."""
        real: dict[str, Tensor] | None = None
        if all(r.real_elements == math.prod(r.shape) for r in self.manifest.outputs.values()):
            real = {}
        elif (self.folder / REAL).exists():
            real = dict(TensorFile(self.folder / REAL))
        return TensorFile(self.folder / OUTPUTS, real)

    def intact_outputs(self) -> TensorFile:
        outputs = self.outputs()
        for name, record in self.manifest.outputs.items():
            if name not in outputs or (
                record.sha256 and record.sha256 != tensor_digest(outputs[name])
            ):
                raise AssemblyError(
                    f"{self.folder / OUTPUTS} has changed since the run: {name} is not the tensor "
                    "that the manifest records. Restore the file, or run again."
                )
        return outputs


def open_run(path: Path) -> StoredRun:
    """A run's folder, or its manifest or outputs."""
    folder = path.parent if path.name in (MANIFEST, OUTPUTS) else path
    if stat.S_ISREG(_mode(folder / MANIFEST)):
        return StoredRun(folder, read_record(folder / MANIFEST, Manifest))
    if (folder / INCOMPLETE).exists():
        raise AssemblyError(f"The run in {folder} is still going or was killed: it has no result.")
    if (folder / SWEEP).exists() or (folder / "0" / MANIFEST).exists():
        raise AssemblyError(f"{folder} holds a sweep. Name one of its jobs, as in {folder / '0'}.")
    problem = f"holds no {MANIFEST}" if folder.exists() else "does not exist"
    raise AssemblyError(f"{folder} {problem}. Name the folder that a run wrote.")


def open_tensors(path: Path) -> TensorFile:
    """A tensor file, or the outputs of a run."""
    has_masks = path.name == OUTPUTS and all(path.with_name(n).exists() for n in (MANIFEST, REAL))
    return open_run(path).outputs() if has_masks or names_run(path) else TensorFile(path)


def names_run(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path)) or path.name == MANIFEST


def _mode(path: Path) -> int:
    """0 if nothing is there. Unlike `is_file`, this raises for a folder that is closed."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.stat().st_mode
    return 0


def read_record[Record: BaseModel](
    file: Path, model: type[Record], advice: str = "Restore it, or run again."
) -> Record:
    try:
        stored: Any = json.loads(file.read_bytes())
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if not isinstance(version, int) or version <= FORMAT_VERSION:
            return model.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise AssemblyError(f"{file} is damaged ({cause}). {advice}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise AssemblyError(f"{file} cannot be read ({error}). {advice}") from None
    raise AssemblyError(f"{file} has format {version}. Upgrade biotorch-assembly to open it.")
