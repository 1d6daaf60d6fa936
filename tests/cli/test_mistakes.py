"""A mistake gets a few lines that say what to do, and leaves nothing behind."""

import errno
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from biotorch_assembly.ops.declare.declaration import Op
from tests.cli.test_runs import INPUTS, TEMPLATE, WEIGHTS
from tests.helpers import assert_mentions


@pytest.fixture
def files(cli):
    inputs, weights = load_file(INPUTS), load_file(WEIGHTS)
    variants = {
        "x": inputs,
        "w": weights,
        "narrow": weights | {"w_k": weights["w_k"][:8].clone()},
        "partial": {"w_q": weights["w_q"]},
        "whole": inputs | {"query": inputs["query"].long()},
        "nan": inputs | {"query": inputs["query"].index_fill(2, torch.tensor([5]), torch.nan)},
        "flat": inputs | {"query": inputs["query"][0]},
        "empty": inputs | {"template": inputs["template"][:, :0]},
    }
    for name, tensors in variants.items():
        save_file(tensors, name)
    Path("cut").write_bytes(WEIGHTS.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("op=templat_pair_attention", ["Did you mean template_pair_attention?"]),
        ("pipeline=pair_trunc", ["Did you mean pair_trunk?"]),
        ("config=missing.json", ["missing.json does not exist"]),
        ("plna op=transition", ["Did you mean plan?"]),
        ("mode=mean", ["Nothing to run"]),
        ("pipeline=pair_trunk heads=2", ["steps.NAME.heads"]),
        ("op=transition residues=1000000", ["needs about 256.0 TB"]),
        ("op=esmfold2_atom_attention_decoder head_dim=5", ["head_dim", "must be even"]),
        ("op=sequence_weighted_msa_attention sequence_dropout=1", ["less than 1"]),
        ("+haeds=8", ["Did you mean heads?"]),
        ("radius=3", ["has no such option", "head_dim"]),
        ("mode=men heads=abc", ["'attention' or 'mean'", "valid integer"]),
        ("pipeline=pair_trunk " + TEMPLATE, ["not both"]),
        ("heads=2,4", ["add -m"]),
        ("heads=2 heads=4", ["given twice"]),
        ("~masks.pair_mask masks.pair_mask.max=1", ["both removed and set"]),
        ("outputs=[update] outputs.a=weights", ["do not fit together"]),
        ("op=glob(nothing*) -m", ["matches nothing"]),
        ("device=gpu", ["Say cpu, cuda"]),
        ("heads", ["Write key=value"]),
        ("heads=[2", ["Cannot read heads=[2"]),
        ("seed=${nothing}", ["nothing"]),
        ("heads=8", ["axis H is 4", "heads=8", "weights=random"]),
        ("inputs=x", ["weights=FILE", "weights=random"]),
        ("inputs=x weights=w heads=8", ["w_q in w", "must be 8"]),
        ("inputs=x weights=narrow", ["w_k: axis Ct is 8", "in narrow", "be 16", "template in x"]),
        ("inputs=x weights=partial", ["needs the parameter w_k [Ct H D]"]),
        ("inputs=w weights=w", ["no tensor template in w"]),
        ("inputs=x weights=[w,partial]", ["w_q is in both w and partial"]),
        ("inputs=x weights=w,partial", ["Write [a,b]"]),
        ("inputs=x weights=[w,random]", ["not both"]),
        ("inputs=x weights=parttial", ["does not exist. Did you mean partial?"]),
        ("inputs=x weights=.", ["is not a file"]),
        ("inputs=x weights=cut", ["cut is not a whole safetensors file"]),
        ("inputs=whole weights=w", ["query in whole must hold floats"]),
        ("inputs=flat weights=w", ["query must have 4 axes"]),
        ("inputs=empty weights=w", ["axis T is 0"]),
        ("inputs=nan weights=w", ["query in nan is nan at [0, 0, 5, 0]", "first to fail"]),
        ("inputs=nothing/*.npz weights=w", ["nothing/*.npz matches no file"]),
        ("inputs=. weights=w", ["holds no input files"]),
        ("-m seed=range(1000000000000)", ["at most 10,000 jobs"]),
        ("-m seed=range(101) heads=range(100)", ["at most 10,000 jobs"]),
        ("-m seed=range(0,1,0)", ["Cannot read seed"]),
        ("-m seed=range(0)", ["matches nothing"]),
        ("-m seed=1,2 haeds=2", ["Did you mean heads?"]),
        ("-m seed=1,2 reference=absent", ["absent does not exist"]),
        ("-m seed=1,2 hydra/launcher=joblip", ["hydra/launcher/joblip"]),
        ("-m seed=1,2 out=x/a", ["Cannot write to x/a"]),
        ("hydra/launcher=joblib", ["add -m"]),
        ("experiment=window_radios", ["Did you mean window_radius?"]),
        ("outputs=updat", ["Did you mean update?"]),
        ("device=cuda:63", ["device=cpu"]),
        ("out=x/a", ["Cannot write to x/a"]),
    ],
)
def test_a_mistake_is_explained(cli, files, command, words):
    before = set(Path().rglob("*")) | {Path("runs")}
    names_its_own = command.startswith(("op=", "pipeline=", "config=", "plna", "mode=mean"))
    code, printed, error = cli(*[TEMPLATE] * (not names_its_own), *command.split())
    assert (code, printed) == (1, "")
    assert_mentions(error, *words)
    assert len(error.splitlines()) <= 3
    assert set(Path().rglob("*")) <= before


def test_a_result_is_never_overwritten(cli):
    cli(TEMPLATE, "out=a")
    before = {file: file.read_bytes() for file in Path("a").iterdir()}
    assert "already holds a result" in cli(TEMPLATE, "mode=mean", "out=a").error
    assert {file: file.read_bytes() for file in Path("a").iterdir()} == before


def test_a_folder_that_another_run_has_claimed_is_left_alone(cli):
    Path("a/INCOMPLETE").mkdir(parents=True)
    assert "still going or was killed" in cli(TEMPLATE, "out=a").error
    assert list(Path("a").iterdir()) == [Path("a/INCOMPLETE")]


def test_a_failed_write_leaves_the_folder_as_it_was(cli, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("a").mkdir()
    Path("a/notes.txt").write_text("mine")
    monkeypatch.setattr(Path, "write_text", full_disk)
    assert "No space left" in cli(TEMPLATE, "out=a").error
    assert list(Path("a").iterdir()) == [Path("a/notes.txt")]


def test_names_from_a_file_are_printed_as_text(cli):
    save_file({"[bold]x\x1b[2J": torch.ones(1)}, "x")
    assert r"[bold]x\x1b[2J" in cli(TEMPLATE, "inputs=x", "weights=random").error


def test_a_reader_that_leaves_early_causes_no_traceback(cli, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr("sys.stdout", pipe)
        outcome = cli("schema")
    assert (outcome.code, outcome.error) == (1, "")


def test_running_out_of_memory(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(Op, "run", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    code, _, error = cli("op=transition", "out=a")
    assert (code, "Out of memory" in error, list(tmp_path.iterdir())) == (1, True, [])
