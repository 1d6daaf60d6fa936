import csv
import multiprocessing
import shutil
from multiprocessing import forkserver
from pathlib import Path

import pytest

from tests.cli.conftest import cli, run  # noqa: F401
from tests.cli.test_runs import INPUTS, TEMPLATE, WEIGHTS
from tests.helpers import ROOT

OWN = [TEMPLATE, "inputs=x", "weights=w"]


@pytest.fixture
def own_files(cli):  # noqa: F811
    shutil.copy(INPUTS, "x")
    shutil.copy(WEIGHTS, "w")


@pytest.fixture(scope="session")
def processes():
    """Makes real processes without importing torch for each."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.experiments.child", "pytest"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        forkserver.ensure_running()
    return context


def summary(out):
    with Path(out, "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(out, name):
    return [row[name] for row in summary(out)]


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
