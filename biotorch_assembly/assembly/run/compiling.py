"""Planning under `torch.compile`, which must not trace it. Importing this loads the compiler."""

from typing import Any

import torch


@torch.compiler.assume_constant_result
def plan_attribute(planner: Any, call: Any) -> str:
    """Keep the call's plan as an attribute, which the compiler can read and guard."""
    plan = planner.plan(call)
    setattr(planner, name := f"compiled_{id(plan)}", plan)
    return name
