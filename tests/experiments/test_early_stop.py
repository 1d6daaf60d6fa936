import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file


@pytest.mark.usefixtures("own_ops")
def test_a_job_that_ends_early_shows_its_last_round(cli):
    steps = {
        "attend": {"op": "triangle_attention", "add": {"update": "pair"}},
        "halve": {"op": "halve", "write": {"y": "x"}},
    }
    config = {"steps": steps, "repeat": 4, "until": "small", "weights": "random", "inputs": "x"}
    Path("loop.json").write_text(json.dumps(config))
    save_file(
        {"pair": torch.arange(288.0).sin().view(1, 3, 3, 32), "x": torch.full((1, 1, 1), 3.0)}, "x"
    )
    assert cli("-m", "config=loop.json", "seed=0,1", "out=s").code == 0
    manifest = json.loads(Path("s/0/manifest.json").read_text())
    assert sorted(manifest["views"]) == ["1.attend.attention", "1.attend.update"]
    assert list(manifest["entropy"]) == ["attend.attention"]
