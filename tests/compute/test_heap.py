from unittest.mock import Mock

import torch

from biotorch_assembly import layer_norm
from biotorch_assembly.cli.main import main
from biotorch_assembly.compute import allocator, heap


def test_only_the_command_line_changes_settings_of_the_allocator(monkeypatch):
    monkeypatch.setattr(heap, "GLIBC", glibc := Mock())
    monkeypatch.setattr(allocator, "GLIBC", glibc)
    x, ones = torch.ones(heap.LARGEST_HEAP_BLOCK // 1024, 256), torch.ones(256)
    layer_norm({"input": x}, {"norm_scale": ones, "norm_bias": ones}, {"mask": x[:, 0] > 0})
    assert not glibc.mallopt.called
    assert main(["list"]) == 0 and glibc.mallopt.called
