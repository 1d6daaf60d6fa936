"""A validated config: the run's settings and a tree of steps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from biotorch_assembly.assembly.config.registry import all_ops
from biotorch_assembly.assembly.config.schema import (
    RANDOM,
    PipelineFields,
    Settings,
    StepFields,
    op_fields,
)
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Options


@dataclass(frozen=True)
class Step:
    """An op, or a pipeline of `steps`. `key` is how an override names it, such as `steps.a.`."""

    key: str
    fields: StepFields
    op: Op | None
    steps: Mapping[str, Step]
    chosen: frozenset[str] = frozenset()
    """The keys that the user set, where the others are defaults that a checkpoint may change."""
    implied: frozenset[str] = frozenset()
    """The options that its parameter file gave."""

    @property
    def published(self) -> str | None:
        return self.fields.published if isinstance(self.fields, PipelineFields) else None

    def path_to(self, inner: Step) -> str:
        """The path to a step within this one, without rounds, such as `trunk.tri_mul_in.`"""
        return "".join(f"{name}." for name in inner.key[len(self.key) :].split(".")[1::2])

    def step_at(self, path: str) -> Step | None:
        """The inverse of `path_to`. None if that step is gone, or takes other parameters."""
        name, _, rest = path.partition(".")
        inner = self.steps.get(name)
        if not inner or inner.fields.weights or inner.fields.prefix is not None:
            return None if path else self
        return inner.step_at(rest)

    def shortest_key(self, key: str) -> str:
        """The shortcut for the full key of an inner step's option, or else that key."""
        for inner in self.steps.values():
            key = inner.shortest_key(key)
        shortcuts = self.fields.shortcuts if isinstance(self.fields, PipelineFields) else {}
        for name, targets in shortcuts.items():
            if key in (f"{self.key}steps.{target}.{name}" for target in targets):
                return self.key + name
        return key

    @property
    def options(self) -> Options:
        """What a checkpoint may have a say in: an op's options, or the order of a pipeline."""
        if not self.op:
            return {"order": list(self.steps)}
        return {name: getattr(self.fields, name) for name in self.op.option_fields}

    def in_order(self) -> Step:
        """The steps that `order` names take each other's places, and the others stay."""
        if not isinstance(self.fields, PipelineFields) or not self.fields.order:
            return self
        order = [name for name in self.fields.order if name in self.steps]
        moved = iter(order)
        names = [next(moved) if name in order else name for name in self.steps]
        return replace(self, steps={name: self.steps[name] for name in names})

    def walk(self) -> Iterator[Step]:
        yield self
        for step in self.steps.values():
            yield from step.walk()

    def document(self) -> dict[str, Any]:
        values = {k: v for k, v in self.fields.model_dump(exclude_none=True).items() if v != {}}
        steps = {name: step.document() for name, step in self.steps.items()}
        return values | {"steps": steps} if steps else values

    def __reduce__(self) -> tuple[Any, ...]:
        # An op's fields are a generated class, which pickle could not find again.
        values = self.fields.model_dump(exclude_none=True)
        return _restored_step, (self.key, values, self.steps, self.chosen, self.implied)


def _restored_step(key: str, values: dict[str, Any], *rest: Any) -> Step:
    op = all_ops()[values["op"]] if "op" in values else None
    fields = (op_fields(op) if op else PipelineFields).model_validate(values)
    return Step(key, fields, op, *rest)


@dataclass(frozen=True)
class Config:
    settings: Settings
    root: Step
    outputs_may_be_gone: bool = False
    """Overrides removed or swapped a step, and left `outputs` as it was."""

    @property
    def has_own_inputs(self) -> bool:
        return self.settings.inputs not in (None, [RANDOM])

    @property
    def inputs(self) -> list[str] | None:
        return self.settings.inputs or self.root.fields.example.inputs

    def document(self) -> dict[str, Any]:
        """The config with everything inlined and every default stated. It loads as this one."""
        return self.settings.model_dump(exclude_none=True) | self.root.document()
