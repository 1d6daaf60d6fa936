"""Sweeps: their table, their input files, resuming, and launchers."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.cli.launchers import Launcher
from biotorch_assembly.cli.tasks import Task
from biotorch_assembly.experiments.definition import experiment_configs
from biotorch_assembly.ops.declare.declaration import REGISTERED
from tests.cli.test_runs import TEMPLATE
from tests.experiments.conftest import OWN, column, contents, summary
from tests.helpers import EXAMPLES, ROOT, assert_mentions, random_model

pytestmark = pytest.mark.usefixtures("own_files")
FILES = [TEMPLATE, "weights=w", "out=s"]


def folder_of(name, *files):
    Path(name).mkdir(exist_ok=True)
    for file in files:
        shutil.copy("x", Path(name, file))


def test_the_summary_has_each_jobs_numbers(cli, run):
    count = "masks.template_mask={source:first,count:4},{source:first,count:-1},all"
    code, printed, _ = cli(*OWN, "outputs=update", count, "out=s", "-m")
    first, failed, last = summary("s")
    assert (code, first["status"], failed["status"], last["status"]) == (1, "ok", "failed", "ok")
    assert "greater than or equal to 0" in failed["message"]
    assert (last["masks.template_mask"], first["update.distance"]) == ("all", "0.0")
    assert float(last["seconds"]) > 0 < float(last["memory_mb"])

    alone = run(*OWN, "masks.template_mask=all").outputs
    real = load_file("x")["pair_mask"]
    error = (alone["update"] - load_file("s/0/outputs.safetensors")["update"])[real]
    rows = alone["weights"][alone["weights"].sum(-1) > 0]
    expected = {
        "update.mean": alone["update"][real].mean(),
        "update.distance": error.square().mean().sqrt(),
        "update.max_distance": error.abs().max(),
        "weights.entropy": torch.distributions.Categorical(rows).entropy().mean(),
    }
    for key, value in expected.items():
        assert float(last[key]) == pytest.approx(value.item(), abs=1e-6)
    assert_mentions(printed, "failed", f"{float(last['weights.entropy']):.4g}", "from job 0")


@pytest.mark.parametrize(
    ("op", "name", "dim"),
    [
        ("sequence_weighted_msa_attention", "sequence_weights", 1),
        ("sequence_weighted_msa_attention", "attention", 2),
        ("atom_attention_layer", "attention", 3),
        ("triangle_attention", "attention", 4),
    ],
)
def test_entropy_needs_no_output_and_changes_none(cli, run, op, name, dim):
    cli(f"op={op}", "-m", "out=s")
    run(f"op={op}", "out=alone")
    assert len({Path(x, "outputs.safetensors").read_bytes() for x in ("s/0", "alone")}) == 1
    rows = run(f"op={op}", f"outputs={name}").outputs[name].movedim(dim, -1)
    expected = torch.distributions.Categorical(rows[rows.any(-1)]).entropy().mean().item()
    assert float(column("s", f"{name}.entropy")[0]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("reference", ["a", "a/outputs.safetensors"])
def test_distance_from_a_reference(cli, reference):
    cli(*OWN, "mode=mean", "out=a")
    cli("-m", *OWN, "mode=attention,mean", f"reference={reference}", "out=s")
    assert [float(cell) > 0 for cell in column("s", "update.distance")] == [True, False]
    assert "no tensor of an output's name" in cli("-m", *OWN, "reference=w").printed


def test_a_crash_in_one_job_stops_no_other(cli, monkeypatch):
    execute = Plan.execute
    monkeypatch.setattr(Plan, "execute", lambda *a: execute(*a) if a[3] else torch.empty(1 << 60))
    assert cli("-m", *OWN, "seed=0,1", "out=s").code == 1
    assert column("s", "status") == ["failed", "ok"]
    assert "RuntimeError" in column("s", "message")[0]


def test_only_new_changed_and_damaged_jobs_run_again(cli):
    folder_of("in", "b.safetensors", "c10.safetensors", "c9.safetensors", "notes.txt", "._b.pt")
    assert cli(*FILES, "inputs=in").code == 0
    assert column("s", "file") == ["b.safetensors", "c9.safetensors", "c10.safetensors"]
    before = [contents(f"s/{job}") for job in range(3)]
    folder_of("in", "a.safetensors", "b.safetensors")
    inputs = load_file("x")
    save_file(inputs | {"query": -inputs["query"]}, "in/c9.safetensors")
    Path("s/2/outputs.safetensors").write_bytes(b"")
    assert_mentions(cli(*FILES, "inputs=in").printed, "1 of 4 jobs are done", "2 of 4 jobs are out")
    assert column("s", "job") == ["3", "0", "1", "2"]
    assert [float(cell) > 0 for cell in column("s", "update.distance")] == [0, 0, 1, 0]
    assert contents("s/0") == before[0]
    assert {*contents("s/superseded/1.1").values()} == {*before[1].values()}


def test_a_moved_sweep_is_still_done(cli, monkeypatch):
    folder_of("project", "x")
    monkeypatch.chdir("project")
    arguments = ["-m", TEMPLATE, "inputs=x", "weights=random", "seed=1,1,2", "out=s"]
    cli(*arguments)
    monkeypatch.chdir(Path("../project").rename("../moved"))
    assert "3 of 3 jobs are done already" in cli(*arguments).printed
    assert "3 of 3 jobs are out of date" in cli(*arguments, "bundle=true").printed


def test_another_sweep_into_the_same_folder_loses_no_result(cli):
    cli("-m", *OWN, "seed=0,1", "out=s")
    before, table = contents("s/0") | contents("s/1"), Path("s/summary.csv").read_bytes()
    cli("-m", *OWN, "seed=5,6", "out=s")
    assert (column("s", "job"), contents("s/0") | contents("s/1")) == (["2", "3"], before)
    assert Path("s/superseded/summary.1.csv").read_bytes() == table
    assert "3 of 3 jobs are done" in cli("-m", *OWN, "seed=0,1,5", "out=s").printed


@pytest.mark.parametrize(
    "name", ["a b", "a,b", "a=b", "[a]", "(é)蛋", "it's, Bob's", "${seed}", "~x", "a\\${b"]
)
@pytest.mark.parametrize("form", ["{0}", "{0}/*.safetensors", "{0}/{0}?.*", "[rest,{0}]"])
def test_signs_in_folders_and_globs(cli, name, form):
    files = [f"{name}{n}.safetensors" for n in (1, 2)]
    folder_of(name, *files)
    save_file({"other": torch.ones(1)}, "rest")
    out = f"{name}/out,[1]"
    code, _, error = cli(TEMPLATE, f"inputs={form.format(name)}", "-m", "weights=w", f"out={out}")
    assert (code, error, column(out, "file")) == (0, "", files)


def test_paths_with_commas_can_be_swept_and_a_tilde_is_home(cli, monkeypatch):
    folder_of("home", "a,b", "c1", "c2", "c3")
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    assert cli("-m", TEMPLATE, "weights=w", "inputs=~/a,b,~/c[12]", "out=~/s").code == 0
    assert column("home/s", "inputs") == ["~/a,b", "~/c[12]", "~/c[12]"]


def test_a_file_name_is_no_formula_in_a_spreadsheet(cli):
    names = [" +1.pt", "-1.pt", '=HYPERLINK("x").pt', "@a.pt", 'a;"b\n,.pt']
    folder_of("in", *(f"{name}.safetensors" for name in names))
    cli(*FILES, "inputs=in")
    assert [cell[0] for cell in column("s", "file")] == ["'", "'", "'", "'", "a"]
    assert all(float(cell) < 0 for cell in column("s", "update.min"))


@pytest.mark.parametrize("name", experiment_configs())
def test_a_shipped_experiment_shows_an_effect(cli, name):
    assert name in cli("list").printed
    assert cli(f"experiment={name}", "out=s").code == 0
    distance = next(key for key in summary("s")[0] if key.endswith(".distance"))
    assert len(set(column("s", distance))) > 5


def test_an_own_experiment_has_its_own_paths_and_the_command_line_wins(cli):
    folder_of("study", "one", "two")
    experiment = {"op": "template_pair_attention", "weights": "../w", "out": "s"}
    experiment["sweep"] = {"inputs": ["one", "two"], "mode": ["mean"], "seed": [1, 2, 3]}
    Path("study/e.json").write_text(json.dumps(experiment))
    assert cli("experiment=study/e.json", "seed=4", "mode=attention,mean").code == 0
    rows = [(row["inputs"], row["mode"]) for row in summary("study/s")]
    assert rows == [(x, mode) for x in ("one", "two") for mode in ("attention", "mean")]
    assert json.loads(Path("study/s/3/manifest.json").read_text())["config"]["seed"] == 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sweep: {seed: 3}", "sweep.seed: Write a list"),
        ("", "Name the values to sweep"),
        ("sweep: {description: ['${oc.env:HOME}']}", "is not evaluated"),
        ("sweep: {seed: [1]}\nhydra: {callbacks: {a: {_target_: os.abort}}}", "hydra: Unknown key"),
    ],
)
def test_an_experiment_is_data(cli, text, words):
    Path("e.yaml").write_text(f"op: transition\n{text}")
    assert words in cli("experiment=e.yaml").error


def test_progress_shows_on_a_terminal_only(cli, monkeypatch):
    assert cli("-m", *OWN, "seed=0,1").error == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert_mentions(cli("-m", *OWN, "seed=0,1").error, "2/2", "left")


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
def test_a_launcher_gives_the_same_bytes_and_summary(cli, launcher):
    arguments = ["-m", TEMPLATE, "inputs=x,w", "weights=w", "threads=1"]
    cli(*arguments, "out=here")
    command = [*arguments, *f"hydra/launcher={launcher}".split(), "out=é, there"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.call([sys.executable, ROOT / "run.py", *command], env=environment) == 1
    tables = [summary(out) for out in ("here", "é, there")]
    for row in (*tables[0], *tables[1]):
        del row["seconds"], row["memory_mb"]
    assert (tables[0], column("here", "status")) == (tables[1], ["ok", "failed"])
    assert len({file.read_bytes() for file in Path().glob("*/0/outputs.safetensors")}) == 1
    assert not Path("é, there/launcher").exists()


@pytest.mark.parametrize(
    ("typed", "threads", "override"),
    [
        ("joblib seed=range(20)", 1, "launcher.n_jobs=8"),
        ("joblib seed=range(2)", 4, "launcher.n_jobs=2"),
        ("joblib seed=range(9) threads=3", 3, "launcher.n_jobs=2"),
        ("joblib seed=range(9) hydra.launcher.n_jobs=3", 2, "launcher.n_jobs=3"),
        ("submitit_local seed=range(9) hydra.launcher.cpus_per_task=2", 2, "max_batch_size=4"),
        ("submitit_slurm seed=range(2) threads=5", 5, "cpus_per_task=5"),
        ("submitit_slurm seed=range(2) hydra.launcher.cpus_per_task=6", 6, "cpus_per_task=6"),
    ],
)
def test_eight_cores_are_not_oversubscribed(cli, monkeypatch, typed, threads, override):
    seen = {}

    def submit(_, numbers, queue, overrides):
        seen.update(task=queue.take(numbers[0]), overrides=overrides)
        return "No cluster."

    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr("biotorch_assembly.cli.launchers.usable_cores", lambda: 8)
    monkeypatch.setattr(Launcher, "_submit", submit)
    assert "No cluster." in cli("-m", *OWN, *f"hydra/launcher={typed}".split()).error
    assert seen["task"].config.settings.threads == threads
    assert seen["overrides"][0].endswith(override)


def test_a_dead_worker_fails_only_its_own_job(cli, monkeypatch):
    def submit(_, numbers, queue, overrides):
        """As joblib does: when job 1 dies, job 0 goes down with it and the rest never start."""
        if 1 not in numbers:
            for number in numbers:
                queue.work(SimpleNamespace(job=number))
            return ""
        for number in numbers[:2]:
            (queue.path / f"{number}.started").touch()
        return "A worker died."

    monkeypatch.setattr(Launcher, "_submit", submit)
    assert (
        "A worker died" in cli("-m", *OWN, "seed=range(4)", "hydra/launcher=joblib", "out=s").error
    )
    assert column("s", "status") == ["ok", "failed", "ok", "ok"]


def test_resuming_goes_by_the_threads_that_are_asked_for(cli):
    usual = torch.get_num_threads()
    arguments = ["-m", *OWN, "out=s"]
    cli(*arguments)
    assert "out of date" in cli(*arguments, f"threads={usual + 1}").printed
    assert "done already" in cli(*arguments, f"threads={usual + 1}").printed
    assert "done already" in cli(*arguments).printed


def test_jobs_that_ran_under_other_conditions_are_pointed_out(cli, monkeypatch):
    assert "alike" not in cli("-m", *OWN, "threads=1,2", "out=t").printed
    cli("-m", *OWN, "seed=range(1)", "out=s")
    monkeypatch.setattr("platform.platform", lambda: "another")
    assert_mentions(cli("-m", *OWN, "seed=0,1", "out=s").printed, "1 of 2", "differ in platform.")


def test_an_edit_to_an_own_op_redoes_its_jobs_and_is_named_by_replay(cli):
    code = Path(shutil.copy(EXAMPLES / "custom_op.py", "mine.py"))
    before = set(REGISTERED)
    runpy.run_path("mine.py")
    (name,) = set(REGISTERED) - before
    try:
        inputs = f"inputs={EXAMPLES}/target.safetensors"
        arguments = ["-m", f"op={name}", inputs, "weights=random", "bins=3", "out=s"]
        assert cli(*arguments).code == 0
        assert "done already" in cli(*arguments).printed
        code.write_text(f"{code.read_text()}# edited\n")
        assert f"op.{name}" in cli("replay", "s/0").printed
        assert "out of date" in cli(*arguments).printed
    finally:
        del REGISTERED[name]


def test_a_glob_does_not_take_in_the_sweeps_own_results(cli):
    folder_of("in", "a.safetensors")
    arguments = [*FILES, "inputs=**/*.safetensors", "bundle=true"]
    assert [cli(*arguments, f"seed={seed}").code for seed in (0, 1, 1)] == [0, 0, 0]
    assert column("s", "file") == ["in/a.safetensors"]


@pytest.mark.parametrize("typed", ["-m hydra.sweep.dir=a", "hydra.run.dir=a"])
def test_hydras_own_folders_are_not_silently_ignored(cli, typed):
    assert "Write out=FOLDER" in cli(*OWN, *typed.split()).error


def test_an_old_summary_does_not_stand_for_jobs_that_are_being_redone(cli, monkeypatch):
    cli("-m", *OWN, "out=s")
    cli("report", "s")
    old, seen = Path("s/summary.csv").read_bytes(), []
    monkeypatch.setattr(Plan, "execute", lambda *_: seen.extend(Path("s").glob("*.*")))
    cli("-m", *OWN, "seed=1", "out=s")
    assert {file.name for file in seen} == {".lock", "sweep.json"}
    assert Path("s/superseded/summary.1.csv").read_bytes() == old
    assert Path("s/superseded/report.1.html").exists()


def test_a_sweep_has_a_report_after_its_jobs_were_deleted(cli):
    cli("-m", *OWN, "out=s")
    shutil.rmtree("s/0")
    assert cli("report", "s").code == 0
    assert "update.mean" in Path("s/report.html").read_text()


@pytest.mark.parametrize("file", ["x", "w"])
def test_jobs_that_read_other_bytes_under_one_name_share_no_table(cli, monkeypatch, file):
    attempt, tensors = Task.attempt, load_file(file)
    other = {name: -x if x.is_floating_point() else x.clone() for name, x in tensors.items()}

    def meddle(task):
        if task.number == 2:
            save_file(other, file)
        return attempt(task)

    arguments = ["-m", *OWN, "seed=range(4)", "out=s"]
    with monkeypatch.context() as patch:
        patch.setattr(Task, "attempt", meddle)
        code, _, error = cli(*arguments)
    assert (code, column("s", "status")) == (1, ["failed", "failed", "ok", "ok"])
    assert column("s", "update.distance") == ["", "", "0.0", "0.0"]
    assert f"{file} changed during the sweep" in error
    assert "2 of 4 jobs are out of date" in cli(*arguments).printed
    assert column("s", "update.distance") == ["0.0"] * 4


def test_another_release_redoes_the_jobs_and_keeps_the_old_results(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("biotorch_assembly.experiments.machine.__version__", "0.3.0")
        cli("-m", *OWN, "out=s")
    old = Path("s/0/manifest.json").read_bytes()
    assert "1 of 1 jobs are out of date" in cli("-m", *OWN, "out=s").printed
    assert Path("s/superseded/0.1/manifest.json").read_bytes() == old
    assert "done already" in cli("-m", *OWN, "out=s").printed


def test_a_sweep_of_dropout_over_a_supplied_mask_draws_or_stops(cli):
    op = "sequence_weighted_msa_attention"
    tensors = random_model(op).load_inputs()
    save_file(tensors, "bare")
    save_file(tensors | {"sequence_keep": torch.ones(1, 6, 12, 4).bool()}, "kept")
    for name in ("bare", "kept"):
        words = [f"inputs={name}", "weights=random", "seed=0", f"out={name}.out"]
        assert cli("experiment=sequence_dropout", *words).code == 0
    assert column("kept.out", "update.distance") == column("bare.out", "update.distance")
    error = cli("-m", f"op={op}", "inputs=kept", "weights=random", "sequence_dropout=0.0,0.5").error
    assert_mentions(error, "would drop nothing", "masks.sequence_keep={source:bernoulli}")


def test_every_attention_of_every_job_has_its_entropy(cli):
    for name, count in (("a", 3), ("b", 20), ("c", 1)):
        step = {"op": "triangle_attention", "add": {"update": "pair"}}
        steps = {f"{'t' if name == 'c' else 's'}{number}": step for number in range(count)}
        Path(f"{name}.json").write_text(json.dumps({"steps": steps}))
    words = ["config=a.json,b.json,c.json", "inputs=random", "weights=random", "out=s"]
    printed = cli("-m", *words).printed
    cells = [[v for k, v in row.items() if k.endswith(".entropy") and v] for row in summary("s")]
    assert list(map(len, cells)) == [3, 20, 1]
    assert_mentions(printed, *(f"{float(row[0]):.4g}" for row in cells))
