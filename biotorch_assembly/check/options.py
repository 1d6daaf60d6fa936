"""The values to try for an op's options, read off their annotations."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Options

MOST_MODES = 12
# Floats are large enough to show where an eps stands, and float32 cannot hold them exactly.
USUAL = {"number": (0.3, 0.9, 0.003, 2.7, 0.0), "integer": (2, 1, 0, 3, 6, 40, -2), "null": (None,)}
BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")


def complete(op: Op, given: Options) -> Options:
    """All options, with the defaults filled in. Raises `ValueError` if the op refuses them."""
    options = vars(op.options_model(**given))
    op.check_options(options)
    return options


def modes(op: Op) -> list[Options]:
    """Every combination of choices. Defaults are left out, so that a wrong one shows."""
    fields = op.options_model.model_fields
    required = [name for name, field in fields.items() if field.is_required()]
    starts = _combinations({name: _choices(op, name) or _numbers(op, name) for name in required})
    start = next((given for given in starts if accepts(op, given)), None)
    if start is None:
        raise AssemblyError(f"check finds no value for {', '.join(required)}. Declare a default.")
    defaults = complete(op, start)
    choices = {
        name: [defaults[name], *(value for value in values if value != defaults[name])]
        for name in fields
        if (values := _choices(op, name))
    }
    found = [
        start | {name: value for name, value in row.items() if value != defaults[name]}
        for row in _combinations(choices)
    ]
    found = sorted((mode for mode in found if accepts(op, mode)), key=len)
    return [mode for n, mode in enumerate(found) if n < MOST_MODES or len(mode) <= len(start) + 1]


def variations(op: Op, mode: Options) -> dict[str, list[Any]]:
    """For each numeric option, the values other than its default that the op takes in a mode."""
    found = {
        name: [v for v in _numbers(op, name) if v != default and accepts(op, {**mode, name: v})]
        for name, default in complete(op, mode).items()
    }
    return {name: values for name, values in found.items() if values}


def refused(op: Op, mode: Options) -> Iterator[tuple[str, Any]]:
    """Options just outside their range. That an eps is positive is a premise, and not probed."""
    for name in op.option_fields:
        for form in forms(op, name):
            outside = [form["exclusiveMaximum"]] if "exclusiveMaximum" in form else []
            outside += [
                form[b] + step for b, step in (("minimum", -1), ("maximum", 1)) if b in form
            ]
            outside += ["other"] if "enum" in form else []
            yield from ((name, v) for v in outside if not accepts(op, {**mode, name: v}))


def accepts(op: Op, given: Options) -> bool:
    try:
        complete(op, given)
    except ValueError:
        return False
    return True


def _combinations(values: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(values, row, strict=True)) for row in product(*values.values()))


def forms(op: Op, name: str) -> list[dict[str, Any]]:
    """The JSON Schema of each member of an option's type."""
    field = op.options_schema["properties"][name]
    return [
        op.options_schema["$defs"][form["$ref"].rpartition("/")[2]] if "$ref" in form else form
        for form in field.get("anyOf", [field])
    ]


def _choices(op: Op, name: str) -> list[Any]:
    return [
        value
        for form in forms(op, name)
        for value in ([True, False] if form.get("type") == "boolean" else form.get("enum", []))
    ]


def _numbers(op: Op, name: str) -> list[Any]:
    default = op.option_fields[name][1]
    values: list[Any] = []
    for form in forms(op, name):
        if "enum" in form or (kind := form.get("type")) not in USUAL:
            continue
        bounds = [form[bound] for bound in BOUNDS if bound in form]
        values += USUAL[kind]
        if kind == "integer":
            values += bounds + ([default - 1, default + 1] if isinstance(default, int) else [])
        elif kind == "number":
            values += map(float, [*bounds, sum(bounds) / 2] if len(bounds) == 2 else bounds)
            values += [default * 1.5, default / 100] if isinstance(default, float) else []
            values += [form["exclusiveMaximum"] - 1e-3] if "exclusiveMaximum" in form else []
    return list(dict.fromkeys(values))
