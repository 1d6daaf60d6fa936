import pytest

from tests.cli.conftest import cli as cli
from tests.cli.conftest import run as run


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
