"""One pass over what the user typed, to turn it into overrides. Hydra's grammar reads them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from biotorch_assembly.assembly.config.registry import all_ops
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.input_files import matches

MAX_JOBS = 10_000
MAX_COMMAS_IN_PATH = 16
PATH_KEY = re.compile(r"(steps\.[^.]+\.)*(example\.)?(inputs|weights|config|pipeline)")
ONE_PATH_KEYS = ("out", "experiment", "reference")
HYDRA_KEY = re.compile(r"[+~]*hydra[./]")
HYDRA_FOLDER = re.compile(r"[+~]*hydra\.(run|sweep)\.(sub)?dir\b")
# Up to a comma outside brackets and quotes.
ITEM = re.compile(r"""\s*(?:'.*?'|".*?")?(?:\[.*?\]|[^,])*""", re.DOTALL)


@dataclass(frozen=True)
class Setting:
    """A key with its value, or with each value of a sweep."""

    key: str
    values: Sequence[Any]
    swept: bool = False


def read_settings(arguments: Sequence[str], *, sweep: bool) -> list[Setting]:
    """All but Hydra's own keys."""
    ours = [argument for argument in arguments if not HYDRA_KEY.match(argument)]
    keys = [argument.lstrip("+~").partition("=")[0] for argument in ours]
    return [_setting(argument, keys, sweep) for argument in ours]


def require_few_jobs(count: float) -> None:
    if count > MAX_JOBS:
        raise AssemblyError(f"A sweep holds at most {MAX_JOBS:,} jobs. Split it into several.")


def _setting(argument: str, keys: list[str], sweep: bool) -> Setting:
    parser = OverridesParser.create()
    try:
        parsed = parser.parse_override(_override(argument, sweep))
        key, swept = parsed.key_or_group, parsed.is_sweep_override()
        if keys.count(key) > 1:
            raise AssemblyError(f"{key} is given twice. For several files, write [a,b].")
        if parsed.value() is None and any(other.startswith(f"{key}.") for other in keys):
            raise AssemblyError(f"{key} is both removed and set. Give one or the other.")
        if swept and not sweep:
            raise AssemblyError(f"{argument} is a sweep: add -m. For a list, write [a,b].")
        values = _choices(parsed, parser) if swept else [parsed.value()]
    except HydraException, IndexError, ArithmeticError, RecursionError:
        raise AssemblyError(
            f"Cannot read {argument}. Write key=value, key=[a,b] or key={{a:1,b:2}}, and put "
            "text with other signs in quotes that the shell leaves alone."
        ) from None
    if not values:
        raise AssemblyError(
            f"{argument} matches nothing. glob(...) chooses among ops, and range(...) excludes "
            "its end."
        )
    return Setting(key, values, swept)


def _choices(parsed: Override, parser: OverridesParser) -> list[Any]:
    value: Any = parsed.value()
    if isinstance(value, Glob):
        return value.filter(list(all_ops()) if parsed.key_or_group.split(".")[-1] == "op" else [])
    if parsed.is_range_sweep():
        require_few_jobs((value.stop - value.start) / value.step)
        return list(parsed.sweep_iterator())
    return [parser.parse_override(f"x={text}").value() for text in parsed.sweep_string_iterator()]


def _override(argument: str, sweep: bool) -> str:
    key, equals, value = argument.lstrip("+").partition("=")
    if key.startswith("~"):
        key, value = key[1:], "null"
    elif not equals:
        raise AssemblyError(f"Cannot read {argument}. Write key=value, or see --help.")
    elif key in ONE_PATH_KEYS:
        value = _path(value)
    elif PATH_KEY.fullmatch(key):
        value = _paths(value, sweep)
    elif key.rpartition(".")[2] == "prefix":
        value = re.sub(r"\[(\d+)\]", r".\1", value)  # As in blocks[3], which Hydra cannot parse.
    elif value.startswith("{"):
        # Hydra's grammar has no quoted keys, and JSON has no others.
        value = re.sub(r'"(\w+)"\s*:', r"\1:", value)
    return f"{key}={value}"


def _paths(value: str, sweep: bool) -> str:
    if not _exists(value):
        if sweep and len(choices := _split(value)) > 1:
            return ",".join(_paths(choice, sweep=False) for choice in choices)
        if value.startswith("[") and value.endswith("]"):
            return f"[{','.join(_paths(item, sweep=False) for item in _split(value[1:-1]))}]"
    return _path(value)


def _path(value: str) -> str:
    """Quoted, so that Hydra's grammar leaves its commas, brackets and letters alone."""
    folder = value.rpartition("/")[0]
    if _exists(value) or ("${" in folder and _exists(folder)):
        return quoted(literal(value))
    return value if value == "null" or re.fullmatch(r"'.*'|\".*\"", value) else quoted(value)


def _exists(value: str) -> bool:
    path = os.path.expanduser(value)  # noqa: PTH111 (Path's raises for ~backup)
    return os.path.lexists(path) or (("*" in path or "?" in path) and bool(matches(Path(path))))


def _split(value: str) -> list[str]:
    """At the commas outside brackets, quotes and paths that exist."""
    items = []
    while value:
        ends = [found.start() for found in islice(re.finditer(",|$", value), MAX_COMMAS_IN_PATH)]
        whole = next((end for end in reversed(ends) if _exists(value[:end].strip())), None)
        end = whole or len(ITEM.findall(value)[0])
        items.append(value[:end].strip())
        value = value[end + 1 :]
    return list(filter(None, items))


def literal(text: str) -> str:
    """Safe from OmegaConf's interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
