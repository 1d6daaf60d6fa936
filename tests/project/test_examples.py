"""The examples, each in a process of its own as a user runs it."""

import os
import re
import subprocess
import sys

from safetensors.torch import load_file

from tests.helpers import EXAMPLES, ROOT


def python(*arguments, folder, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, *path]))}
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_fitting_lowers_the_loss_and_the_saved_file_keeps_it(tmp_path):
    printed = python(EXAMPLES / "fit.py", folder=tmp_path)
    first, *_, loaded = map(float, re.findall(r"loss (\S+)", printed))
    assert loaded < first / 4


def test_an_op_registered_by_a_script_runs_in_a_json_config(tmp_path):
    assert "[1, 12, 12, 16]" in python(EXAMPLES / "custom_op.py", folder=tmp_path)


def test_an_op_behind_an_entry_point_runs_from_the_command_line(tmp_path):
    installed = tmp_path / "my_ops-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: my-ops\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[biotorch_assembly.ops]\nmine = custom_op\n")
    command = [ROOT / "run.py", f"config={EXAMPLES}/custom_op.json", "steps.head.bins=5", "out=a"]
    python(*command, folder=tmp_path, path=[tmp_path, EXAMPLES])
    assert load_file(tmp_path / "a/outputs.safetensors")["distogram"].shape == (1, 12, 12, 5)
