"""Where the shipped configs and example tensors are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries them inside the package, and a checkout beside it.
ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
CONFIGS = ROOT / "configs"


def is_shipped(file: Path | None) -> bool:
    return file is not None and file.parent in (CONFIGS / "op", CONFIGS / "pipeline")


def op_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONFIGS / "op").glob("*.yaml"))}


def pipeline_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONFIGS / "pipeline").glob("*.json"))}
