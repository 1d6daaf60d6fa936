"""The JSON Schema of configs, for editors. It is generated from the models that validate them."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from biotorch_assembly.assembly.config.registry import all_ops
from biotorch_assembly.assembly.config.schema import (
    STEP_NAME,
    PipelineFields,
    Settings,
    StepFields,
    op_fields,
)
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.shipped import pipeline_configs


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    ops = all_ops()
    models: list[type[BaseModel]] = [
        Settings,
        StepFields,
        PipelineFields,
        *map(op_fields, ops.values()),
    ]
    _, generated = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_WithoutTitles
    )
    definitions = generated["$defs"]
    # These combine into one object, whose unknown keys `unevaluatedProperties` then refuses.
    common = definitions["StepFields"]["properties"]
    del common["example"]
    for model in models:
        definition = definitions[model.__name__]
        del definition["additionalProperties"]
        if model not in (Settings, StepFields):
            own = definition["properties"]
            definition["properties"] = {key: own[key] for key in own if key not in common}

    def steps(each: dict[str, Any]) -> dict[str, Any]:
        named = {"propertyNames": {"pattern": STEP_NAME}, "additionalProperties": each}
        return {"properties": {"steps": named}}

    def ref(name: str) -> dict[str, str]:
        return {"$ref": f"#/$defs/{name}"}

    shipped = (read_document(file)[0] for file in pipeline_configs().values())
    shortcuts = {key: True for pipeline in shipped for key in pipeline.get("shortcuts", ())}
    definitions["step"] = {
        "type": "object",
        **ref("StepFields"),
        "if": {"required": ["op"]},
        "then": {
            "properties": {"op": {"enum": list(ops)}},
            "allOf": [
                {"if": {"properties": {"op": {"const": name}}}, "then": ref(name)} for name in ops
            ],
        },
        "else": {
            **ref("PipelineFields"),
            # Beside `pipeline`, a step may hold only the keys that it changes, or be null.
            "if": {"required": ["pipeline"]},
            "then": {"properties": steps({"type": ["object", "null"]})["properties"] | shortcuts},
            "else": {
                "required": ["steps"],
                **steps({**ref("step"), "unevaluatedProperties": False}),
            },
        },
    }
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "biotorch-assembly config",
        "allOf": [ref("Settings"), ref("step")],
        "unevaluatedProperties": False,
        "$defs": definitions,
    }
