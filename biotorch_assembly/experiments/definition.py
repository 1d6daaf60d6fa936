"""An experiment file: a config with the values to sweep."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from biotorch_assembly.assembly.config.paths import with_absolute_paths, with_paths
from biotorch_assembly.errors import AssemblyError, suggest
from biotorch_assembly.experiments.documents import Document, flattened
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.existing import absolute_path
from biotorch_assembly.files.shipped import CONFIGS

PATH_KEYS = ("inputs", "weights", "out", "reference", "config")


@dataclass(frozen=True)
class Experiment:
    config: Document = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    """The values of each key as they are written. `located` makes paths of them."""
    reference: str | None = None
    file: Path | None = None

    def located(self, key: str, value: Any) -> Any:
        leaf = key.rpartition(".")[2]
        return _located({leaf: value}, self.file)[leaf]


def experiment_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONFIGS / "experiment").glob("*.yaml"))}


def read_experiment(name: str) -> Experiment:
    """A shipped experiment, or a file."""
    file = experiment_configs().get(name) or absolute_path(name)
    if not file.suffix and not file.is_file():
        raise AssemblyError(f"There is no experiment {name}. {suggest(name, experiment_configs())}")
    document, problems = read_document(file)
    sweep = document.pop("sweep", None)
    sweep = dict(flattened(sweep)) if isinstance(sweep, dict) else {}
    if not sweep:
        problems.append((("sweep",), "Name the values to sweep, as in sweep: {seed: [0, 1, 2]}."))
    for key, values in sweep.items():
        if not isinstance(values, list) or not values:
            problems.append((("sweep", key), "Write a list of values, such as [0, 1, 2]."))
    if not isinstance(document.get("reference", ""), str):
        problems.append((("reference",), "Name one tensor file or run folder."))
    if problems:
        raise AssemblyError("\n".join(f"{file}: {'.'.join(at)}: {text}" for at, text in problems))
    config = _located(document, file)
    reference = config.pop("reference", None)
    return Experiment(config, sweep, reference, file)


def _located(document: Document, file: Path | None) -> Document:
    def if_file(name: str) -> str:
        return str(absolute_path(name, file)) if Path(name).suffix else name

    return with_paths(with_absolute_paths(document, file, PATH_KEYS), if_file, ["pipeline"])
