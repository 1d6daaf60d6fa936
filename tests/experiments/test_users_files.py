"""Nothing that the program did not write is replaced."""

import json
from pathlib import Path

import pytest

from biotorch_assembly.assembly.plan import Plan
from tests.experiments.conftest import OWN, column, contents

pytestmark = pytest.mark.usefixtures("own_files")
SWEEP = ["-m", *OWN, "out=s"]
EXPERIMENT = json.dumps({"op": "transition", "sweep": {"seed": [0, 1]}})


def write(name, text="precious"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("s/sweep.json", EXPERIMENT, ["experiment=s/sweep.json", "out=s"]),
        ("s/sweep.json", "{}", SWEEP),
        ("s/sweep.json", '{"jobs": []}', SWEEP),
        ("s/sweep.json", "precious", SWEEP),
        ("s/sweep.json", EXPERIMENT, ["report", "s"]),
        ("s/summary.csv", "precious", SWEEP),
        ("s/.lock", "precious", SWEEP),
        ("s/real_positions.safetensors", "precious", [*OWN, "out=s"]),
    ],
)
def test_a_file_of_the_user_under_one_of_our_names_stops_the_command(cli, name, text, command):
    write(name, text)
    code, _, error = cli(*command)
    assert (code, contents("s")) == (1, {Path(name): text.encode()})
    assert Path(name).name in error


@pytest.mark.parametrize("command", [SWEEP, [*OWN, "out=s"]])
def test_a_report_replaces_only_its_own_untouched_page(cli, command):
    write("s/report.html")
    assert cli(*command).code == 0
    assert "not a report that this program wrote" in cli("report", "s").error
    assert Path("s/report.html").read_text() == "precious"

    Path("s/report.html").unlink()
    assert [cli("report", "s").code for _ in range(2)] == [0, 0]
    assert not Path("s/superseded").exists()
    edited = Path("s/report.html").read_bytes().replace(b"<h1>", b"<h1>My ")
    Path("s/report.html").write_bytes(edited)
    assert "kept as s/superseded/report.1.html" in cli("report", "s").printed
    assert Path("s/superseded/report.1.html").read_bytes() == edited


def test_an_edited_summary_is_kept(cli):
    assert [cli(*SWEEP).code for _ in range(2)] == [0, 0]
    assert not Path("s/superseded").exists()
    write("s/summary.csv")
    assert "kept as s/superseded/summary.1.csv" in cli(*SWEEP).printed
    assert Path("s/superseded/summary.1.csv").read_text() == "precious"
    assert column("s", "status") == ["ok"]


@pytest.mark.parametrize("name", ["s/0/INCOMPLETE/notes", "s/0/manifest.json"])
def test_a_folder_of_the_user_is_not_taken_for_an_old_job(cli, name):
    write(name, '{"mine": 1}')
    assert "choose another out" in cli(*SWEEP).error
    assert contents("s/0") == {Path(name): b'{"mine": 1}'}


def test_a_file_that_arrives_during_a_run_is_not_replaced(cli, monkeypatch):
    execute = Plan.execute
    monkeypatch.setattr(Plan, "execute", lambda *a: write("a/manifest.json") or execute(*a))
    assert cli(*OWN, "out=a").code == 1
    assert contents("a") == {Path("a/manifest.json"): b"precious"}
