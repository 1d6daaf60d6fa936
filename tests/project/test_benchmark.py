"""The benchmark's harness, at tiny sizes and against the plain peers. No time is judged."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import __main__ as command
from benchmarks import cases, inputs, plain
from benchmarks.comparison import Contest, Row

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")

TINY = {"N": 7, "L": 6, "S": 5, "T": 3, "A": 20}
EDGES = [case.resized(TINY) for case in cases.edge_cases() if case.backward]


def filled(case, masks):
    row = Row(masks)
    Contest(case, command.parse(["--plain", "--seconds=0"])).fill(row)
    return row


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("benchmarks.comparison.SLOW_SECONDS", 0)
    monkeypatch.setattr("benchmarks.meters.gc.collect", int)


@pytest.mark.parametrize(
    "case",
    [case for case in EDGES if case.edge in ("odd_widths", "scattered_mask", "scattered_keys")],
    ids=lambda case: f"{case.name}-{case.edge}",
)
def test_plain_peers_agree_with_ours(case):
    row = filled(case, case.masks[-1])
    assert (row.peer, row.disagreements) == ("plain PyTorch, eager", [])


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda x: x + 0.01, ["update"]),
        (lambda x: 2 * x - x.detach(), ["gradient of pair"]),
        (lambda x: x * torch.nan, ["update", "gradient of pair"]),
    ],
)
def test_a_peer_that_differs_is_named(monkeypatch, spoil, named):
    right = plain.transition
    monkeypatch.setattr(plain, "transition", lambda *x: {"update": spoil(right(*x)["update"])})
    case = cases.Case("transition", {"N": 7}, backward=True)
    assert filled(case, "full").disagreements == named


def test_ragged_masks_pad_the_ends():
    mask = inputs.masks(cases.Case("template_mean", {"N": 20, "T": 4}), "ragged", "cpu")
    assert mask["template_mask"][0, :3, :18, :18].all()
    assert mask["template_mask"].sum() == 3 * 18 * 18


def test_the_command_prints_the_chosen_rows():
    words = ["template_attention", "T=4", "ragged", "forward", "--size=N=8", "--seconds=0"]
    printed = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--plain", "--group=table", "--group=memory", *words],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    timed, memory = (line.split(" | ") for line in printed.splitlines() if "N=8" in line)
    assert timed[:3] == ["| template_attention N=8 T=4", "ragged", "forward"]
    assert len(timed) == command.COMPARISON_HEADER.count("|") + 1
    assert memory[2] == "256 MB"
