"""Real kills, full disks and races leave no false result and damage no true one."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import save_file

from biotorch_assembly.assembly.plan import Plan
from tests.experiments import child
from tests.experiments.child import exit_code, start
from tests.experiments.conftest import OWN, column, contents
from tests.helpers import ROOT, assert_mentions

pytestmark = pytest.mark.usefixtures("own_files")
RUN = [*OWN, "mode=mean", "threads=1"]
SWEEP = [*RUN, "-m", "mean_eps=0.0,1.0", "out=s"]


def test_a_run_killed_at_any_moment_is_whole_or_has_no_manifest(cli, processes):
    before, states = contents("."), set()
    for moment in count():
        arguments = [*RUN, "bundle=true", "out=a"]
        code = exit_code(
            start(processes, arguments, child.signal_at_change, moment, signal.SIGKILL)
        )
        left = {path.name for path in Path("a").glob("*")}
        whole = "manifest.json" in left
        assert cli("replay", "a").code == (0 if whole else 1)
        assert whole or not left or "INCOMPLETE" in left
        states.add((whole, "outputs.safetensors" in left))
        shutil.rmtree("a", ignore_errors=True)
        if code != -signal.SIGKILL:
            break
    assert code == 0
    assert states == {(False, False), (False, True), (True, True)}
    assert contents(".") == before


def test_a_sweep_killed_while_it_redoes_a_job_resumes_and_loses_nothing(cli, processes):
    one_job = [*RUN, "-m", "out=s"]
    cli(*one_job)
    old = Path("s/0/outputs.safetensors").read_bytes()
    Path("s").rename("start")
    cli(*RUN, "mean_eps=1.0", "out=new")
    new = Path("new/outputs.safetensors").read_bytes()
    for moment in count():
        shutil.copytree("start", "s")
        again = [*one_job, "mean_eps=1.0"]
        code = exit_code(start(processes, again, child.signal_at_change, moment, signal.SIGKILL))
        assert cli(*again).code == 0
        assert Path("s/0/outputs.safetensors").read_bytes() == new
        assert Path("s/superseded/0.1/outputs.safetensors").read_bytes() == old
        shutil.rmtree("s")
        if code != -signal.SIGKILL:
            break
    assert (code, moment > 10) == (0, True)


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_sweep_has_a_report_and_does_only_the_rest(cli, processes, sent, code):
    moment = "1/INCOMPLETE/manifest.json"
    assert exit_code(start(processes, SWEEP, child.signal_on_opening, moment, sent)) == code
    if sent == signal.SIGINT:
        assert column("s", "status") == ["ok", "not run"]
    assert cli("report", "s").code == 0
    assert "not run" in Path("s/report.html").read_text()
    first = contents("s/0")
    assert "1 of 2 jobs are done already" in cli(*SWEEP).printed
    assert (column("s", "status"), contents("s/0")) == (["ok", "ok"], first)


def test_of_racing_runs_exactly_one_wins(cli, processes):
    barrier = processes.Barrier(4)
    racers = [
        start(processes, [*RUN, f"mean_eps={n}.0", "out=a"], child.wait_for, barrier)
        for n in range(4)
    ]
    codes = list(map(exit_code, racers))
    assert sorted(codes) == [0, 1, 1, 1]
    cli(*RUN, f"mean_eps={codes.index(0)}.0", "out=b")
    assert (cli("diff", "a", "b").code, cli("replay", "a").code) == (0, 0)


@pytest.mark.parametrize("other", [SWEEP, [*RUN, "out=s/0"]])
def test_a_sweep_leaves_alone_what_a_live_process_holds(cli, processes, other):
    moment = "0/INCOMPLETE/manifest.json"
    process = start(processes, other, child.signal_on_opening, moment, signal.SIGSTOP)
    while psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
        process.join(0.01)
    refused = cli(*SWEEP)
    os.kill(process.pid, signal.SIGCONT)
    assert (refused.code, exit_code(process), cli("replay", "s/0").code) == (1, 0, 0)
    assert "still going" in refused.error


@pytest.mark.parametrize("size", [0, 10_000, 30_000])
def test_a_write_that_is_cut_short_leaves_nothing(processes, size):
    before = set(Path().rglob("*"))
    arguments = [*RUN, "bundle=true", "out=a"]
    assert exit_code(start(processes, arguments, child.limit_file_size, size)) == 1
    assert set(Path().rglob("*")) == before


def test_a_sweep_that_fills_its_disk_keeps_what_it_finished(cli):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    Path("disk").mkdir()
    mount = "mount -t tmpfs -o size=100k none disk"
    if not shutil.which("unshare") or subprocess.call([*own_mounts, "sh", "-c", mount]):
        pytest.skip("This system lets no user mount a small disk.")
    sweep = [sys.executable, str(ROOT / "run.py"), *RUN, "-m", "seed=range(4)", "out=disk/s"]
    script = f"{mount}; {shlex.join(sweep)}; code=$?; cp -r disk/s s; exit $code"
    result = subprocess.run([*own_mounts, "sh", "-c", script], capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "No space left on device" in result.stderr
    finished = list(Path("s").glob("[0-9]"))
    assert 0 < len(finished) < 4
    assert [cli("replay", str(job)).code for job in finished] == [0] * len(finished)
    assert cli(*RUN, "-m", "seed=range(4)", "out=s").code == 0


def test_saved_files_follow_the_umask(cli):
    before = os.umask(0o027)
    try:
        assert (cli(*SWEEP, "bundle=true").code, cli("report", "s/0").code) == (0, 0)
    finally:
        os.umask(before)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in Path("s").rglob("[!.]*")}
    assert modes == {(False, 0o640), (True, 0o750)}


@pytest.mark.parametrize("name", ["../../escaped", "/escaped"])
def test_no_name_steers_a_write(cli, name):
    save_file({name: torch.randn(1, 3, 3, 4)}, "named")
    arguments = ["op=transition", "inputs=named", "weights=random", f"read.pair='{name}'"]
    arguments += [f"outputs=[update,'{name}']", "bundle=true", "-m", f"description='{name}',b"]
    Path("steps.json").write_text(f'{{"steps": {{"{name}": {{"op": "transition"}}}}}}')
    before = set(Path().iterdir())
    assert (cli(*arguments, "out=a/b").code, cli("report", "a/b/0").code) == (0, 0)
    assert "A step's name is a letter" in cli("config=steps.json", "out=a/c").error
    assert set(Path().iterdir()) - before == {Path("a")}
    assert [*Path("..").rglob("escaped*"), *Path("/").glob("escaped*")] == []


def test_a_run_never_replaces_its_own_input(cli):
    cli(*SWEEP)
    Path("w").rename("s/0/w")
    first = contents("s/0")
    changed = [argument.replace("weights=w", "weights=s/0/w") for argument in SWEEP]
    assert_mentions(cli(*changed, "seed=1").error, "s/0/w lies in this job's own folder")
    assert contents("s/0") == first


def test_runs_and_sweeps_do_not_share_a_folder(cli):
    cli(*SWEEP)
    assert "already holds a result" in cli(*RUN, "out=s").error
    assert "belongs to a single run" in cli(*RUN, "-m", "out=s/0").error


def test_a_file_that_changes_during_the_run_is_not_recorded(cli, monkeypatch):
    execute = Plan.execute

    def meddle(*arguments):
        Path("w").write_bytes(Path("x").read_bytes())
        return execute(*arguments)

    monkeypatch.setattr(Plan, "execute", meddle)
    assert "w changed during the run" in cli(*RUN, "out=a").error
    assert not Path("a").exists()
