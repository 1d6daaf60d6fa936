"""What a config may say. These models validate it and generate its JSON Schema."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveInt,
    WrapValidator,
    create_model,
)

from biotorch_assembly.assembly.config.sources import AnySource, Strict
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.state_dicts import StateDict
from biotorch_assembly.ops.declare.declaration import Op

RANDOM = "random"
MAX_REPEAT = 4096
STEP_NAME = r"^[A-Za-z][A-Za-z0-9_-]*$"


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | StateDict) else value


def _unless_state_dict(value: Any, validate: Callable[[Any], str]) -> str | StateDict:
    return value if isinstance(value, StateDict) else validate(value)


def _round_as_text(value: Any) -> Any:
    """The command line and YAML read the prefixes `3` and `3.` as numbers."""
    return str(int(value)) if type(value) in (int, float) and value % 1 == 0 else value


Prefix = Annotated[str, BeforeValidator(_round_as_text, json_schema_input_type=str | int)]
Name = Annotated[str, Field(min_length=1)]
_ONE_OR_MORE = BeforeValidator(_listed, json_schema_input_type=list[str] | str)
Names = Annotated[list[Name], Field(min_length=1), _ONE_OR_MORE]
# Not a union, so that a mistake is reported once, as one in a name.
Weight = Annotated[Name, WrapValidator(_unless_state_dict), PlainSerializer(lambda value: value)]
Weights = Annotated[list[Weight], Field(min_length=1), _ONE_OR_MORE]
Repeat = Annotated[int, Field(ge=1, le=MAX_REPEAT)]
Size = Annotated[int, Field(ge=1, lt=2**31)]


class Settings(Strict):
    """What holds for a whole run."""

    json_schema: str | None = Field(None, alias="$schema", exclude=True)
    inputs: Names | None = Field(None, description="Tensor files to merge, or `random`.")
    outputs: Names | None = Field(None, description="The tensors to keep.")
    out: str | None = Field(None, min_length=1, description="The run folder.")
    seed: int = Field(0, description="Keys every random draw.")
    dtype: Literal["float32", "float64"] | None = Field(
        None, description="By default float32, or float64 if a tensor that is read has it."
    )
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d{1,2})?)$", description="cpu or cuda[:N].")
    threads: PositiveInt | None = Field(None, le=1024, description="By default, torch's choice.")
    bundle: bool | None = Field(None, description="Whether to store what was read with the run.")


class Example(Strict):
    """Stands in for what the user has not named. It never binds the user's own files."""

    inputs: Names | None = None
    weights: Weights | None = None
    repeat: Repeat | None = None


class StepFields(Strict):
    """What every step may say."""

    description: str | None = None
    weights: Weights | None = Field(None, description="Files or model folders, or `random`.")
    prefix: Prefix | None = Field(None, description="The block to take from a larger checkpoint.")
    masks: dict[str, AnySource] = Field({}, description="A source per mask or index.")
    read: dict[str, str] = Field({}, description="The tensor to read for each of the step's own.")
    write: dict[str, str] = Field({}, description="The name under which to keep each result.")
    add: dict[str, str] = Field({}, description="The tensor to which to add each result.")
    repeat: Repeat | None = Field(None, description="Rounds; by default, as many as the file has.")
    shared: bool = Field(False, description="Whether all rounds use one set of parameters.")
    initial: dict[str, str] | None = Field(
        None, description="For a tensor that the rounds carry: `zeros`, or its first value's name."
    )
    per_round: dict[str, str] | None = Field(
        None, description="A name, and the tensor whose entry r it stands for in round r."
    )
    stop_gradient: bool | None = Field(None, description="No gradient flows between rounds.")
    until: str | None = Field(None, description="A flag that ends the repeat once it is all True.")
    checkpoint: bool | None = Field(None, description="Recompute each round going backward.")
    unless_supplied: bool | None = Field(
        None, description="Skip the op if its outputs are there already."
    )
    example: Example = Field(default_factory=Example)


class PipelineFields(StepFields):
    pipeline: str | None = Field(None, description="A shipped pipeline's name, or a config file.")
    steps: dict[str, Any] = Field({}, description="Steps by name, in the order in which they run.")
    shortcuts: dict[str, Names] = Field(
        {}, description="Keys that may be set on the pipeline, each with the steps that get it."
    )
    order: Names | None = Field(None, description="The steps in another running order.")
    published: str | None = Field(None, description="The kind of published block that it runs.")


@cache
def op_fields(op: Op) -> type[StepFields]:
    """The fields of a step that runs `op`: the common ones, its sizes and its options."""
    taken = {"op", "pipeline", "config", *keys_of(StepFields), *keys_of(Settings)}
    if clashes := taken & {*op.sizes, *op.option_fields}:
        raise AssemblyError(f"{op.name} must rename {min(clashes)}: configs use that key already.")
    sizes: dict[str, Any] = {
        name: (Size | None, Field(None, description=f"Axis {axis}."))
        for name, axis in op.sizes.items()
    }
    example = create_model(f"{op.name}_example", __base__=Example, **sizes)
    fields: dict[str, Any] = {
        "op": (Literal[op.name], ...),
        "example": (example, Field(default_factory=example)),
    }
    return create_model(
        op.name, __base__=StepFields, __doc__=op.summary, **(fields | sizes | op.option_fields)
    )


def keys_of(model: type[Strict]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]
