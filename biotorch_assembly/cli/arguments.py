"""One pass over what the user typed, to turn it into overrides that Hydra takes."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString
from hydra.errors import HydraException

from biotorch_assembly.assembly.registry import all_ops
from biotorch_assembly.errors import AssemblyError

PATH_KEY = re.compile(r"(steps\.[^.]+\.)*(example\.)?(inputs|weights|out|config|pipeline)")
# Hydra would take `op` and `pipeline` for its config groups, which know no JSON, no user's op and
# no file's own folder. They travel under this key, and the config reader follows them.
CHOICE_KEY = "choose"


def hydra_overrides(arguments: Sequence[str], *, sweep: bool) -> list[str]:
    keys = [argument.lstrip("+~").partition("=")[0] for argument in arguments]
    return [_checked(argument, keys, sweep) for argument in arguments]


def _checked(argument: str, keys: list[str], sweep: bool) -> str:
    override = _override(argument, sweep)
    try:
        parsed = OverridesParser.create().parse_override(override)
    except (HydraException, IndexError):
        raise AssemblyError(
            f"Cannot read {argument}. Write key=value, key=[a,b] or key={{a:1,b:2}}, and put "
            "text with other signs in quotes that the shell leaves alone."
        ) from None
    key = parsed.key_or_group.removeprefix(f"{CHOICE_KEY}.")
    if keys.count(key) > 1:
        raise AssemblyError(f"{key} is given twice. For several files, write [a,b].")
    if parsed.value() is None and any(other.startswith(f"{key}.") for other in keys):
        raise AssemblyError(f"{key} is both removed and set. Give one or the other.")
    if parsed.is_sweep_override() and not sweep:
        raise AssemblyError(f"{argument} is a sweep: add -m. For a list, write [a,b].")
    if isinstance(glob := parsed.value(), Glob):
        names = glob.filter(list(all_ops()) if key.split(".")[-1] == "op" else [])
        if not names:
            raise AssemblyError(f"{argument} matches nothing. glob(...) chooses among ops.")
        return f"{override.partition('=')[0]}={','.join(names)}"
    return override


def _override(argument: str, sweep: bool) -> str:
    key, equals, value = argument.lstrip("+").partition("=")
    if re.match(r"~?hydra[./]", key):
        return argument
    if key.startswith("~"):
        key, value = key[1:], "null"
    elif not equals:
        raise AssemblyError(f"Cannot read {argument}. Write key=value, or see --help.")
    elif PATH_KEY.fullmatch(key):
        value = _paths(value, sweep)
    elif value.startswith("{"):
        # Hydra's grammar has no quoted keys, and JSON has no others.
        value = re.sub(r'"(\w+)"\s*:', r"\1:", value)
    return f"++{CHOICE_KEY}.{key}={value}" if key in ("op", "pipeline") else f"++{key}={value}"


def _paths(value: str, sweep: bool) -> str:
    """Quote each path, so that Hydra's grammar leaves its commas, brackets and letters alone."""
    if os.path.lexists(os.path.expanduser(value)):  # noqa: PTH111 (Path's raises for ~backup)
        return quoted(value.replace("${", r"\${"))
    if value == "null" or re.fullmatch(r"'.*'|\".*\"", value):
        return value
    if sweep and len(choices := _split(value)) > 1:
        return ",".join(_paths(choice, sweep=False) for choice in choices)
    if value.startswith("[") and value.endswith("]"):
        return f"[{','.join(_paths(item, sweep=False) for item in _split(value[1:-1]))}]"
    return quoted(value)


def _split(value: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    return [item.strip() for item in re.findall(r"""(?:\[.*?\]|'.*?'|".*?"|[^,])+""", value)]


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
