"""Slow, obvious versions of the ops that share no code with the package.

An oracle has its op's name, options and defaults. It takes all tensors as the attributes of `t` and
returns the outputs and extras by name. Results start as zeros and the loops skip what a mask
excludes, so an excluded payload is never read.

Every module here lists its oracles in `__all__`. One that reads less of an activation than the mask
that the op declares as its `padding` says so with `elementary.reads`.
"""

import pkgutil
from importlib import import_module

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
ORACLES = {name: getattr(each, name) for each in _MODULES for name in getattr(each, "__all__", [])}
