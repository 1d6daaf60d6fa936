from unittest.mock import Mock

import torch

from biotorch_assembly import layer_norm
from biotorch_assembly.compute import heap


def test_an_op_changes_no_setting_of_the_allocator(monkeypatch):
    monkeypatch.setattr(heap, "_GLIBC", glibc := Mock())
    x, ones = torch.ones(heap.LARGEST_HEAP_BLOCK // 1024, 256), torch.ones(256)
    layer_norm({"input": x}, {"norm_scale": ones, "norm_bias": ones}, {"mask": x[:, 0] > 0})
    assert not glibc.mallopt.called
