"""From what the user wrote to a validated config, with all mistakes reported together."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy
import torch
from omegaconf import OmegaConf
from pydantic import ValidationError

from biotorch_assembly.assembly.config.layers import (
    CHOICES,
    Layer,
    after_swaps,
    inner_layers,
    locate,
    merged,
)
from biotorch_assembly.assembly.config.mistakes import (
    explain,
    misnamed_tensors,
    op_tensors,
    pipeline_tensors,
    unknown_key,
)
from biotorch_assembly.assembly.config.registry import all_ops, find_op
from biotorch_assembly.assembly.config.schema import (
    STEP_NAME,
    PipelineFields,
    Settings,
    keys_of,
    op_fields,
)
from biotorch_assembly.assembly.config.sources import Strict
from biotorch_assembly.assembly.config.steps import Config, Step
from biotorch_assembly.errors import AssemblyError, listing, suggest
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.formats import dtype_name
from biotorch_assembly.files.shipped import is_shipped, op_configs, pipeline_configs

MAX_NESTING = 32
MAX_STEPS = 10_000
MODULE_ATTRIBUTES = ("training", "seed")

ConfigSource = str | Path | Mapping[str, Any]
Model = TypeVar("Model", bound=Strict)


def load_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """A file, a shipped name or a mapping, under overrides."""
    try:
        return _load_config(source, overrides or {})
    except RecursionError:
        raise AssemblyError("The config is nested too deeply, or contains itself.") from None


def _load_config(source: ConfigSource, overrides: Mapping[str, Any]) -> Config:
    reader, top = _Reader(), Layer(_plain(overrides))
    layers = reader.expanded([reader.base(source), top])
    if layers is not None:
        names = keys_of(Settings)
        own = [layer.without(set(layer.values) - set(names)) for layer in layers]
        settings = reader.validated(Settings, own, top=True)
        root = reader.step([layer.without(names) for layer in layers], "")
        if settings and root and not reader.problems:
            return Config(settings, root, top.restructures and "outputs" not in top.values)
    raise AssemblyError("\n".join(reader.problems))


def _plain(value: Any) -> Any:
    """A config written in Python, as a file would say it."""
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True)
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, torch.device | Path):
        return str(value)
    return value.item() if isinstance(value, numpy.generic) else value


class _Reader:
    """Follows names to their files, and collects problems instead of stopping at the first."""

    def __init__(self) -> None:
        self.problems: dict[str, None] = {}
        self.step_count = 0

    def complain(self, place: str, message: str) -> None:
        self.problems[f"{place}: {message}" if place else message] = None

    def base(self, source: ConfigSource) -> Layer:
        if isinstance(source, Mapping):
            return Layer(_plain(source))
        file = Layer({}).path(str(source))
        if isinstance(source, Path) or file.suffix or file.is_file():
            return self._read(file, Layer({}))
        if source in pipeline_configs():
            return Layer({"pipeline": source})
        if source in op_configs() or find_op(source):
            return Layer({"op": source})
        names = suggest(source, [*pipeline_configs(), *all_ops()])
        raise AssemblyError(f"{source} is no file, pipeline or op. {names}")

    def expanded(self, layers: Sequence[Layer], *, nested: bool = False) -> list[Layer] | None:
        """The layers on top of the config that they name. None if that cannot be had."""
        layers = after_swaps(layers)
        chooser = next((layer for layer in reversed(layers) if layer.choice), None)
        if chooser is None:
            return layers
        try:
            file = _file_named_by(chooser)
            if file is None:
                return layers
            included = self._read(file, chooser)
        except AssemblyError as error:
            typed = not chooser.locate()
            self.complain("" if typed else chooser.locate(*list(chooser.choice)[:1]), str(error))
            return None
        # A runnable config can serve as a step: its settings then give way to the outer ones.
        below = self.expanded([included.without(keys_of(Settings) * nested)], nested=nested)
        return below and [*below, *(layer.without(CHOICES) for layer in layers)]

    def step(self, layers: list[Layer], key: str) -> Step | None:
        self.step_count += 1
        if self.step_count > MAX_STEPS or key.count(".") > 2 * MAX_NESTING:
            raise AssemblyError(f"A config holds at most {MAX_STEPS} steps, {MAX_NESTING} deep.")
        op = find_op(merged(layers).get("op", "")) if any(x.choice for x in layers) else None
        for layer in layers:
            if op and layer.steps:
                self.complain(layer.locate("steps"), f"{op.name} is an op and has no steps.")
        if not op and not any("steps" in layer.values for layer in layers):
            self.complain(
                layers[-1].locate(),
                "Nothing to run. Name an op, a pipeline or steps, as in op=transition.",
            )
            return None
        if op:
            layers = [layer.for_op_that_reads(op_tensors(op)["read"]) for layer in layers]
        else:
            shortcuts = _shortcuts(layers)
            layers = [layer.with_shortcuts(shortcuts) for layer in layers]
        fields = self.validated(op_fields(op) if op else PipelineFields, layers, top=not key)
        steps = {} if op else self._inner_steps(layers, key)
        chosen = frozenset(merged([layer for layer in layers if not is_shipped(layer.file)]))
        step = Step(key, fields, op, steps, chosen) if fields and steps is not None else None
        known = op_tensors(op) if op else pipeline_tensors(step) if step else {}
        for keys, message in misnamed_tensors(
            merged(layers), known, op.name if op else "The pipeline"
        ):
            self.complain(locate(layers, keys), message)
        order = getattr(fields, "order", None) if step and not op else None
        if order and steps and (len(set(order)) < len(order) or set(order) - steps.keys()):
            message = f"Name each step at most once. Choose from: {listing(steps, most=24)}."
            self.complain(locate(layers, ["order"]), message)
            return None
        return step and step.in_order()

    def validated(self, model: type[Model], layers: list[Layer], top: bool) -> Model | None:
        for layer in layers:
            for key in (key for key, value in layer.values.items() if value is None):
                if key not in (*keys_of(model), *CHOICES, "steps"):
                    self.complain(layer.locate(key), unknown_key(key, model, top))
        try:
            return model.model_validate(merged(layers))
        except ValidationError as error:
            for keys, message in explain(error, model, top):
                self.complain(locate(layers, keys), message)
            return None

    def _inner_steps(self, layers: list[Layer], key: str) -> dict[str, Step] | None:
        steps = {}
        by_name = self._layers_by_step(inner_layers(layers))
        for name, own in by_name.items():
            expanded = self.expanded(own, nested=True)
            if step := expanded and self.step(expanded, f"{key}steps.{name}."):
                steps[name] = step
        if not by_name and not self.problems:
            self.complain(layers[-1].locate("steps"), "No step is left to run.")
        return steps if steps and len(steps) == len(by_name) else None

    def _layers_by_step(self, said: Iterable[tuple[str, Layer]]) -> dict[str, list[Layer]]:
        steps: dict[str, list[Layer]] = {}
        for name, layer in said:
            if not re.fullmatch(STEP_NAME, str(name)):
                message = "A step's name is a letter, then letters, digits, _ or -."
                self.complain(layer.locate(), message)
            elif name in MODULE_ATTRIBUTES:
                self.complain(layer.locate(), "The model has an attribute of that name. Rename it.")
            elif not isinstance(layer.values, Mapping | None):
                self.complain(layer.locate(), "A step is a mapping, such as {op: transition}.")
            elif name in steps and layer.values is None:
                del steps[name]
            elif name in steps or (layer.values and (layer.choice or layer.defines_steps)):
                steps.setdefault(name, []).append(layer)
            else:
                message = "This is no existing step, and it names no op, pipeline or steps."
                self.complain(layer.locate(), f"{message} {suggest(name, steps) if steps else ''}")
        return steps

    def _read(self, file: Path, includer: Layer) -> Layer:
        if file.resolve() in includer.within:
            raise AssemblyError(f"{file.name} includes itself.")
        values, problems = read_document(file)
        within = (*includer.within, file.resolve())
        layer = replace(includer, values=values, file=file, place=(), within=within)
        for place, message in problems:
            self.complain(layer.locate(*place), message)
        return layer


def _shortcuts(layers: Sequence[Layer]) -> dict[str, list[str]]:
    """Nothing if they are malformed, which validation then reports."""
    try:
        return PipelineFields(shortcuts=merged(layers).get("shortcuts", {})).shortcuts  # type: ignore[call-arg]
    except ValidationError:
        return {}


def _file_named_by(layer: Layer) -> Path | None:
    """The config that a layer's `op` or `pipeline` stands for. An op need not have one."""
    if len(layer.choice) > 1:
        raise AssemblyError("Name an op or a pipeline, not both.")
    ((kind, name),) = layer.choice.items()
    if not isinstance(name, str):
        raise AssemblyError(f"Expected a name, not {name!r}.")
    if kind == "pipeline":
        if Path(name).suffix or name in pipeline_configs():
            return pipeline_configs().get(name) or layer.path(name)
        advice = f"Say op={name}." if find_op(name) else suggest(name, pipeline_configs())
        raise AssemblyError(f"There is no pipeline {name}. {advice}")
    file = op_configs().get(name)
    if file and file != layer.file:
        return file
    if find_op(name):
        return None
    is_pipeline = name in pipeline_configs()
    advice = (
        f"Say pipeline={name}." if is_pipeline else suggest(name, {**all_ops(), **op_configs()})
    )
    raise AssemblyError(f"There is no op {name}. {advice}")
