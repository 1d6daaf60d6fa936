"""All ops: the built-in ones, and those that other packages register."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points

import biotorch_assembly.ops  # noqa: F401 (importing an op registers it)
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.declaration import REGISTERED, Op

ENTRY_POINT_GROUP = "biotorch_assembly.ops"


def find_op(name: str) -> Op | None:
    """Other packages are imported only for a name that is not registered yet."""
    return REGISTERED.get(name) or all_ops().get(name)


def all_ops() -> Mapping[str, Op]:
    _import_plugins()
    return dict(sorted(REGISTERED.items()))


@cache
def _import_plugins() -> None:
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except ImportError as error:
            raise AssemblyError(
                f"The ops of {entry.value} cannot be imported: {error}. "
                "Repair or uninstall that package."
            ) from None
