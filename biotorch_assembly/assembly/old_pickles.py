"""Lets a `Pipeline` that release 0.3 or 0.4 pickled find the classes that it names."""

import sys
from types import ModuleType

from biotorch_assembly.assembly import config
from biotorch_assembly.assembly.config import schema, steps
from biotorch_assembly.assembly.run import dropout
from biotorch_assembly.assembly.weights import binding, saved_options


def add_old_names() -> None:
    layout = ModuleType(f"{__package__}.layout")
    vars(layout).update(Layout=binding.BoundConfig, Unrolled=binding.Unrolled, Round=binding.Round)
    vars(config).update(Config=steps.Config, _restored_step=steps._restored_step)
    moved = {"layout": layout, "schema": schema, "seeds": dropout, "saved_options": saved_options}
    sys.modules.update({f"{__package__}.{name}": module for name, module in moved.items()})
