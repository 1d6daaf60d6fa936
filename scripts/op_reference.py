"""Print docs/ops.md from the ops' declarations: `make generated`."""

import inspect
from collections.abc import Iterator
from typing import Any

from biotorch_assembly.assembly.config.registry import all_ops
from biotorch_assembly.ops.declare.declaration import Op

INTRODUCTION = """\
# Op reference

<!-- Generated from the declarations by `make generated`. -->

Each op is a function of `biotorch_assembly` and a value of `op=`. All of them keep these rules:

- The floats of a call share one dtype, float32 or float64, and one device; so do the results.
  Masks are bool, and True means "take part". Indices are integers. Any size may be 1.
- Arguments may have any strides and are never changed. Nothing is sampled or remembered.
- Gradients reach every float argument from every result that depends on it.
- What a mask excludes has no effect. It may hold NaN or Inf: results and gradients are those of
  zeros there, and its own gradient is exactly 0.
- An excluded entry of a softmax gets exactly 0, however low the other logits are.
- An index out of range, a negative one too, excludes its atom or slot. It never wraps. A
  pipeline stops instead if a token or residue type is out of range where there is no padding.
- Matrices are `[in, out]`. Heads are flattened head-major, as `h*D + d`.
- For the pair ops, *padding* is a residue whose whole row and column of `pair_mask` are False.
- A wrong call raises `AssemblyError`, a `ValueError` that names the tensor, the axis and the sizes.

*Extras* are results that a config's `outputs` can name but the function does not return.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def reference() -> str:
    built_in = [op for op in all_ops().values() if op.function.__module__.startswith("biotorch_")]
    index = [f"| [`{op.name}`](#{op.name}) | {op.summary} |" for op in built_in]
    sections = (line for op in built_in for line in _section(op))
    return "\n".join([INTRODUCTION, "| Op | |", "| --- | --- |", *index, *sections])


def _section(op: Op) -> Iterator[str]:
    arguments = op.python_signature.parameters.values()
    call = ", ".join(str(argument.replace(annotation=argument.empty)) for argument in arguments)
    yield f"\n## {op.name}\n\n`{op.name}({call})`\n\n{inspect.getdoc(op.function)}\n"
    if op.source:
        yield f"Source: {op.source}.\n"
    yield "| | Tensors |\n| --- | --- |"
    conditions = {f" with `{key}={str(value).lower()}`": s for (key, value), s in op.when.items()}
    for condition, signature in {"": op.common, **conditions}.items():
        groups = {argument: signature.held_by(argument) for argument in op.arguments}
        for group, specs in (
            groups | {"returns": signature.outputs, "extras": signature.extras}
        ).items():
            if specs:
                tensors = ", ".join(
                    f"`{name} [{spec.axes}]`{' (optional)' * spec.optional}"
                    for name, spec in specs.items()
                )
                yield f"| {group}{condition} | {tensors} |"
    yield "\nSizes: " + ", ".join(f"`{name}` ({axis})" for name, axis in op.sizes.items()) + "."
    if options := op.options_model.model_json_schema()["properties"]:
        yield "\n| Option | Values | |\n| --- | --- | --- |"
        for name, schema in options.items():
            yield f"| `{name}` | {_values(schema)} | {schema.get('description', '')} |"


def _values(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    schema = schema.get("anyOf", [schema])[0]
    bounds = (f"{sign} {schema[key]}" for key, sign in BOUNDS.items() if key in schema)
    return f"{schema['type']} {', '.join(bounds)}".strip()


if __name__ == "__main__":
    print(reference())
