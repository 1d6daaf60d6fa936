"""Import the function that `FILE.py:FUNCTION` names."""

import inspect
import os
import sys
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from biotorch_assembly.check.evaluation import Function, their_traceback
from biotorch_assembly.errors import AssemblyError, suggest
from biotorch_assembly.files.existing import require_file


def load_function(target: str) -> Function:
    """Run the file as a module. It can import its neighbours, and the package that it is in."""
    path, _, name = target.rpartition(":")
    if not path or not all(part.isidentifier() for part in name.split(".")):
        raise AssemblyError(f"Cannot read {target}. Write FILE.py:FUNCTION.")
    file = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for ~backup)
    require_file(file)
    module = _run(file.absolute())
    try:
        function = attrgetter(name)(module)
    except AttributeError:
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise AssemblyError(f"{file} has no function {name}. {suggest(name, functions)}") from None
    if not callable(function) or inspect.isclass(function):
        raise AssemblyError(
            f"{name} in {file} is not a function. Name one that has the op's signature."
        )
    return function


def _run(file: Path) -> ModuleType:
    # Under its own name, an op that it registers is the one that its entry point would.
    folders = [*takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents)]
    package = ".".join(folder.name for folder in reversed(folders))
    name = f"{package}.{file.stem}".lstrip(".")
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file):
        name += "_checked"
    module = ModuleType(name)
    module.__file__, module.__package__ = str(file), package
    # Within a package, a neighbour such as types.py must not hide the standard library's.
    sys.path.insert(0, str(file.parents[len(folders)]))
    sys.path.append(str(file.parent))
    # First, since it may import names from this file. If the file needs it, an error comes again.
    if package:
        with suppress(Exception):
            import_module(package)
    sys.modules[name] = module
    try:
        # From source: cached bytecode misses an edit of equal length within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise AssemblyError(f"{file} cannot be imported.\n{their_traceback(error)}") from None
    return module
