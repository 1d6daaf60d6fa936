"""`replay`, bundles and `diff`."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from biotorch_assembly.assembly.plan import Plan
from biotorch_assembly.experiments import digests
from biotorch_assembly.files.shipped import op_configs, pipeline_configs
from tests.checkpoints.cases import CASES
from tests.experiments.conftest import OWN, contents
from tests.helpers import EXAMPLES, MODEL, assert_mentions

FORMAT_1 = Path(__file__).parent / "format_1"


def edit_manifest(folder, **changes):
    file = Path(folder, "manifest.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_moved_project_replays_from_anywhere_until_a_file_changes(cli, monkeypatch):
    shutil.copytree(EXAMPLES, "project/data")
    cli("config=project/data/model.json", "steps.trunk.repeat=1", "out=project/runs/a")
    Path("project").rename("moved")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    before = contents("..")
    assert cli("replay", "../moved/runs/a").code == 0
    assert contents("..") == before

    file = Path("../moved/data/trunk.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    code, _, error = cli("replay", "../moved/runs/a")
    assert (code, "moved/data/trunk.safetensors has changed" in error) == (1, True)
    file.unlink()
    assert (
        "trunk.safetensors, which the run read, is gone" in cli("replay", "../moved/runs/a").error
    )


@pytest.mark.parametrize(
    "command",
    [
        *(f"op={name}" for name in op_configs()),
        *(f"pipeline={name}" for name in pipeline_configs()),
        "op=sequence_weighted_msa_attention sequence_dropout=0.5 seed=3 dtype=float64",
        "op=token_pooling atoms=3",
        "pipeline=template_to_trunk ~steps.templates",
        "pipeline=template_to_trunk outputs=pair steps.templates.add=null",
        "config=data/model.json steps.trunk.repeat=2",
        "config=data/model.json steps.trunk.repeat=2 steps.trunk.shared=true",
        "config=data/model.json steps.trunk.repeat=1 outputs=pair steps.templates.add=null",
    ],
)
def test_a_bundle_replays_with_no_other_file(cli, run, command):
    shutil.copytree(EXAMPLES, "data")
    manifest = run(*command.split(), "bundle=true", "out=a").manifest
    shutil.rmtree("data")
    Path("a").rename("sent")
    code, printed, _ = cli("replay", "sent")
    assert (code, "The outputs are identical" in printed) == (0, True)
    again = run("config=sent/bundle/config.json").manifest
    assert all("sent/bundle" in file for file in again["files"])
    for key in ("outputs", "synthetic_inputs", "untrained_parameters"):
        assert again[key] == manifest[key]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_published_block_bundles_under_our_names(cli, run, case):
    run(*case.words(), "bundle=true", "out=a")
    assert cli("replay", "a").code == 0
    assert (
        load_file("a/bundle/weights.safetensors").keys()
        == dict(case.model().named_parameters()).keys()
    )


@pytest.mark.parametrize("named", ["model", "model/model.safetensors.index.json"])
def test_a_moved_folder_of_shards_replays(cli, monkeypatch, own_files, named):
    Path("project/model").mkdir(parents=True)
    weights = load_file("w")
    shard_of = {name: f"{n % 2}.safetensors" for n, name in enumerate(weights)}
    for shard in set(shard_of.values()):
        held = {name: weights[name] for name in weights if shard_of[name] == shard}
        save_file(held, f"project/model/{shard}")
    index = json.dumps({"weight_map": shard_of})
    Path("project/model/model.safetensors.index.json").write_text(index)
    torch.save(load_file("x"), "project/x.pt")
    arguments = [OWN[0], "inputs=*.pt", f"weights={named}", "out=s"]
    monkeypatch.chdir("project")
    assert cli(*arguments).code == 0
    monkeypatch.chdir(Path("../project").rename("../moved"))
    assert (cli("replay", "s/0").code, "1 of 1 jobs are done" in cli(*arguments).printed) == (
        0,
        True,
    )


@pytest.mark.parametrize("name", ["bundle/weights.safetensors", "outputs.safetensors"])
def test_a_flipped_bit_in_the_folder_is_found(cli, own_files, name):
    cli(*OWN, "bundle=true", "out=a")
    *rest, last = Path("a", name).read_bytes()
    Path("a", name).write_bytes(bytes([*rest, last ^ 1]))
    assert f"a/{name} has changed" in cli("replay", "a").error


def test_other_numbers_are_explained_and_a_tolerance_accepts_them(cli, run, monkeypatch):
    manifest = run(f"config={MODEL}", "steps.trunk.repeat=1", "threads=1", "out=a").manifest
    edit_manifest("a", environment=manifest["environment"] | {"cpu": "Another CPU"})
    execute = Plan.execute

    def other_hardware(*arguments):
        outputs = execute(*arguments)
        outputs["pair"][0, 0, 0, 0] += 1e-4
        outputs["templates.weights"][0, 1, 2, 3, 0] += 1e-3
        return outputs

    monkeypatch.setattr(Plan, "execute", other_hardware)
    code, printed, error = cli("replay", "a")
    assert (code, "Another CPU" in printed) == (1, True)
    assert_mentions(error, "templates.weights is the first", "0.001 at [0, 1, 2, 3, 0]", "in cpu.")
    assert [cli("replay", "a", "--tolerance", t).code for t in ("1e-5", "2e-3")] == [1, 0]


@pytest.mark.parametrize("name", ["run", "random"])
def test_a_folder_of_the_first_release_opens(cli, name):
    shutil.copytree(FORMAT_1, "old")
    # Its bits come from one CPU.
    assert cli("replay", f"old/{name}", "--tolerance", "1e-5").code == 0
    assert_mentions(
        cli("diff", "old/run", "old/random").printed, "dtype", "float32 against float64"
    )
    assert cli("report", f"old/{name}").code == 0
    assert_mentions(Path("old", name, "report.html").read_text(), "head 1", "[1, 2, 4, 4, 3]")


def test_a_sweep_of_the_first_release_has_a_report_without_its_files(cli):
    for number, name in enumerate(["run", "random"]):
        shutil.copytree(FORMAT_1 / name, f"s/{number}")
    assert cli("report", "s").code == 0
    assert_mentions(
        Path("s/report.html").read_text(), "Metrics against dtype", "No maps", "is gone"
    )


@pytest.mark.parametrize("command", [["replay"], ["report"], ["diff", "a"]])
def test_what_is_no_run_is_explained(cli, own_files, command):
    cli(*OWN, "out=a")
    assert "b does not exist" in cli(*command, "b").error
    edit_manifest("a", steps=3)
    assert "manifest.json is damaged (steps" in cli(*command, "a").error
    edit_manifest("a", format_version=2)
    assert "Upgrade" in cli(*command, "a").error
    Path("a/manifest.json").write_text("{")
    code, _, error = cli(*command, "a")
    assert (code, "cannot be read" in error) == (2 if "diff" in command else 1, True)


def test_diff_shows_what_differs_between_runs(cli, own_files):
    cli(*OWN, "out=a")
    cli(*OWN, "seed=1", "out=b")
    save_file({name: 2 * tensor for name, tensor in load_file("w").items()}, "w")
    cli(*OWN, "mode=mean", "out=c")
    code, printed, _ = cli("diff", "a", "b")
    assert (code, printed.split()[:6]) == (0, ["config", "a", "b", "seed", "0", "1"])
    assert cli("diff", "a/outputs.safetensors", "b").code == 0
    code, printed, _ = cli("diff", "a", "c")
    error = (
        load_file("a/outputs.safetensors")["update"] - load_file("c/outputs.safetensors")["update"]
    )
    assert code == 1
    assert_mentions(printed, "mean", "SHA-256", "shape [", f"by up to {error.abs().max():.3g} at")


@pytest.mark.parametrize(
    ("a", "b", "codes", "words"),
    [
        ([torch.nan, torch.inf], [torch.nan, torch.inf], [0, 0], "identical"),
        (
            [torch.nan, 1.0],
            [torch.nan, 1.001],
            [1, 0],
            "1 of 2 values differ, by up to 0.001 at [1]",
        ),
        ([1.0, 1.0], [1.0, torch.nan], [1, 1], "up to inf at [1]"),
        ([torch.inf], [1.0], [1, 1], "up to inf at [0]"),
        ([0.0], [-0.0], [1, 0], "other bits"),
        ([True], [1], [1, 0], "bool against int64"),
        ([1000], [1001], [1, 1], "1 of 1 values differ"),
        ([2**60], [2**60 + 1], [1, 1], "1 of 1 values differ"),
        ([], [], [0, 0], "identical"),
        (1.0, 3.0, [1, 1], "by up to 2 at []"),
    ],
)
def test_diff_of_plain_files(cli, a, b, codes, words):
    save_file({"t": torch.tensor(a)}, "a")
    save_file({"t": torch.tensor(b)}, "b")
    exact, loose = cli("diff", "a", "b"), cli("diff", "--tolerance=0.01", "a", "b")
    assert ([exact.code, loose.code], words in exact.printed) == (codes, True)


def test_diff_notices_a_missing_tensor(cli):
    save_file({"t": torch.ones(1)}, "a")
    save_file({"t": torch.ones(1), "u": torch.ones(1)}, "b")
    code, printed, _ = cli("diff", "a", "b")
    assert (code, "only in the second" in printed) == (1, True)


def test_a_file_is_hashed_once_until_it_changes(tmp_path, monkeypatch):
    file, reads, digest = tmp_path / "f", [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *given: reads.append(1) or digest(*given))
    monkeypatch.setattr(digests, "CLOCK_TICK_NS", -(10**9))
    file.write_bytes(b"one")
    was = file.stat()
    assert {digests.file_digest(file) for _ in range(3)} == {hashlib.sha256(b"one").hexdigest()}
    assert len(reads) == 1
    while file.stat().st_ctime_ns == was.st_ctime_ns:
        file.write_bytes(b"two")
        os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert digests.file_digest(file) == hashlib.sha256(b"two").hexdigest()


def test_diff_shows_steps_in_another_order_and_takes_manifests(cli):
    for order in ("ab", "ba"):
        steps = {name: {"op": "transition", "add": {"update": "pair"}} for name in order}
        Path("c.json").write_text(json.dumps({"steps": steps, "outputs": ["pair"]}))
        assert cli("config=c.json", "inputs=random", "weights=random", f"out={order}").code == 0
    code, printed, _ = cli("diff", "ab/manifest.json", "ba")
    assert (code, "steps (order)  a, b" in printed) == (1, True)
    assert cli("replay", "ab/outputs.safetensors").code == 0


@pytest.mark.parametrize(("command", "code"), [("replay", 1), ("report", 1), ("diff a", 2)])
def test_a_path_that_the_system_refuses_gets_a_message(cli, command, code):
    save_file({"t": torch.ones(1)}, "a")
    outcome = cli(*command.split(), "n" * 300)
    assert (outcome.code, "name too long" in outcome.error) == (code, True)
