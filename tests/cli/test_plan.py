"""`plan` and the other commands that run nothing."""

import json
import re
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from biotorch_assembly import assemble, ops
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.plan import plan_run
from biotorch_assembly.assembly.run import tensors
from biotorch_assembly.assembly.run.memory import peak_bytes
from tests.helpers import MODEL, ROOT, assert_mentions, random_model


def test_plan_shows_each_step_without_reading_a_tensor(cli, monkeypatch):
    count = sum(parameter.numel() for parameter in assemble(MODEL).parameters())
    monkeypatch.delattr(tensors, "read_tensors")
    code, printed, _ = cli("plan", f"config={MODEL}")
    assert code == 0
    assert len(re.findall("^Step ", printed, re.MULTILINE)) == 6
    assert_mentions(
        re.sub(" +", " ", printed),
        "Step trunk.{0..3}.tri_att_end (triangle_attention) node=ending",
        "4 rounds; 4 sets of",
        "reads query [1, 12, 12, 32] pair (",
        "template_mask [1, 4, 12, 12] {source:first,count:2} within template_mask",
        "pair_mask [1, 12, 12] {source:outer,of:residue_mask}",
        f"{count:,} parameters in all",
        "Estimated peak memory",
    )
    assert list(Path().iterdir()) == []


def test_a_size_that_only_values_tell_is_shown_by_name(cli, run):
    inputs = random_model("atom_encoder_decoder").load_inputs()
    save_file(inputs | {"atom_to_token": torch.arange(48)[None] // 16}, "x")
    arguments = ["pipeline=atom_encoder_decoder", "inputs=x", "weights=random"]
    assert "[1, N, 24]" in cli("plan", *arguments).printed
    assert run(*arguments).outputs["token"].shape == (1, 3, 24)


def test_the_estimate_counts_live_tensors_and_does_not_grow_with_depth():
    def pair_tensors(depth):
        sizes = {"residues": 1000, "channels": 128, "hidden_channels": 128}
        plan = plan_run(
            load_config("pair_trunk", {"repeat": depth, "steps": {"tri_mul_out": sizes}})
        )
        return round(max(peak_bytes(plan).values()) / (1000 * 1000 * 128 * 4))

    # The input, the current pair, and triangle multiplication's update and two sets of edges.
    assert [pair_tensors(depth) for depth in (2, 12)] == [5, 5]


def test_list_names_every_op(cli):
    assert_mentions(cli("list").printed, *ops.__all__, "pair_trunk", "same_chain")


def test_cfg_prints_the_resolved_config(cli):
    printed = cli("op=transition", "--cfg", "job", "bias=false").printed
    assert json.loads(printed) == load_config("transition", {"bias": False}).document()


def test_help_is_about_the_product_and_loads_no_torch():
    command = [sys.executable, "-X", "importtime", ROOT / "run.py", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "op=template_pair_attention mode=mean" in result.stdout
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert imported & {"argparse", "torch", "hydra"} == {"argparse"}


def test_a_plain_run_loads_nothing_that_only_sweeps_and_reports_need(tmp_path):
    command = [sys.executable, "-X", "importtime", ROOT / "run.py", "op=transition"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    imported = set(re.findall(r"\| +([\w.]+)$", result.stderr, re.MULTILINE))
    heavy = {"matplotlib", "jinja2", "PIL", "joblib", "submitit", "rich.progress"}
    assert imported & {"torch", "biotorch_assembly.cli.sweeps", *heavy} == {"torch"}
