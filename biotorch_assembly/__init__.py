"""Run, recombine and ablate the blocks of AlphaFold-family models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from biotorch_assembly.errors import AssemblyError as AssemblyError

if TYPE_CHECKING:
    from biotorch_assembly.assembly.pipeline import Pipeline as Pipeline
    from biotorch_assembly.assembly.pipeline import assemble as assemble
    from biotorch_assembly.ops import *  # noqa: F403
    from biotorch_assembly.ops.declare.declaration import register_op as register_op
    from biotorch_assembly.ops.declare.signature import Spec as Spec
    from biotorch_assembly.ops.declare.signature import signature as signature

__version__ = "0.5.0"

# Names load on first use, so that `--help` needs no torch and an op needs no config machinery.
_HOMES = {
    "Pipeline": "assembly.pipeline",
    "assemble": "assembly.pipeline",
    "check_op": "check",
    "register_op": "ops.declare.declaration",
    "Spec": "ops.declare.signature",
    "signature": "ops.declare.signature",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name == "__all__":
        return ["AssemblyError", *_HOMES, *import_module(f"{__name__}.ops").__all__]
    if not name.startswith("_") and name in (ops := import_module(f"{__name__}.ops")).__all__:
        return getattr(ops, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __getattr__("__all__")
