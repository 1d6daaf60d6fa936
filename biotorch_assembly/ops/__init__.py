"""The science: a file per op, with its maths and its declaration. Every file here is imported."""

import pkgutil
from importlib import import_module

from biotorch_assembly.ops.declare.declaration import REGISTERED

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)

__all__ = sorted(name for name, op in REGISTERED.items() if op.is_built_in)
for _name in __all__:
    globals()[_name] = getattr(import_module(REGISTERED[_name].function.__module__), _name)
