import json
from pathlib import Path
from typing import NamedTuple

import pytest
from safetensors.torch import load_file

from biotorch_assembly.cli.main import main


class Outcome(NamedTuple):
    code: int
    printed: str
    error: str


class Run(NamedTuple):
    outputs: dict
    manifest: dict
    printed: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Type a command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: Outcome(main(arguments), *capsys.readouterr())


@pytest.fixture
def run(cli):
    """Type a run that must succeed, and read its folder."""

    def run(*arguments):
        code, printed, error = cli(*arguments)
        assert (code, error) == (0, "")
        out = Path(printed.rpartition("Written to ")[2].strip())
        manifest = json.loads((out / "manifest.json").read_text())
        return Run(load_file(out / "outputs.safetensors"), manifest, printed)

    return run
