"""From what the user wrote to a validated config, with all mistakes reported together."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy
import torch
from omegaconf import OmegaConf
from pydantic import ValidationError

from biotorch_assembly.assembly.config import mistakes
from biotorch_assembly.assembly.config.layers import (
    CHOICES,
    Layer,
    after_swaps,
    inner_layers,
    locate,
    merged,
)
from biotorch_assembly.assembly.config.paths import edit_steps, with_absolute_paths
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
from biotorch_assembly.files.existing import absolute_path
from biotorch_assembly.files.formats import dtype_name
from biotorch_assembly.files.shipped import is_shipped, op_configs, pipeline_configs
from biotorch_assembly.files.state_dicts import as_state_dicts
from biotorch_assembly.ops.declare.declaration import Op

MAX_NESTING = 32
MAX_STEPS = 10_000
MODULE_ATTRIBUTES = ("training", "seed")

ConfigSource = str | Path | Mapping[str, Any]


def load_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """A file, a shipped name or a mapping, under overrides."""
    reader = _Reader()
    try:
        top = _python_layer(overrides or {})
        if (layers := reader.expanded([reader.base(source), top])) is not None:
            names = keys_of(Settings)
            own = [layer.without(set(layer.values) - set(names)) for layer in layers]
            settings = reader.validated(Settings, own, top=True)
            root = reader.step([layer.without(names) for layer in layers], "")
            if settings and root and not reader.problems:
                return Config(settings, root, top.restructures and "outputs" not in top.values)
    except RecursionError:
        raise AssemblyError("The config is nested too deeply, or contains itself.") from None
    raise AssemblyError("\n".join(reader.problems))


def _python_layer(values: Mapping[str, Any]) -> Layer:
    def with_state_dicts(step: dict[str, Any], key: str) -> dict[str, Any]:
        return {k: as_state_dicts(v, key + k) if k == "weights" else v for k, v in step.items()}

    values = _plain(values) if OmegaConf.is_config(values) else values
    return Layer(with_absolute_paths(_plain(edit_steps(values, with_state_dicts))))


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
        self._document = cache(read_document)  # Many steps name the same op.

    def complain(self, place: str, message: str) -> None:
        self.problems[f"{place}: {message}" if place else message] = None

    def report(self, layers: Sequence[Layer], found: Iterable[mistakes.Mistake]) -> None:
        for keys, message in found:
            self.complain(locate(layers, keys), message)

    def base(self, source: ConfigSource) -> Layer:
        if isinstance(source, Mapping):
            return _python_layer(source)
        file = absolute_path(str(source))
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
        included = included.without(keys_of(Settings)) if nested else included
        below = self.expanded([included], nested=nested)
        return below and [*below, *(layer.without(CHOICES) for layer in layers)]

    def step(self, layers: list[Layer], key: str) -> Step | None:
        self.step_count += 1
        if self.step_count > MAX_STEPS or key.count(".") > 2 * MAX_NESTING:
            raise AssemblyError(f"A config holds at most {MAX_STEPS} steps, {MAX_NESTING} deep.")
        chosen_op = merged(Layer(layer.choice) for layer in layers).get("op")
        if chosen_op and (op := find_op(chosen_op)):
            return self._op_step(op, layers, key)
        if any("steps" in layer.values for layer in layers):
            return self._pipeline_step(layers, key)
        message = "Nothing to run. Name an op, a pipeline or steps, as in op=transition."
        self.complain(layers[-1].locate(), message)
        return None

    def _op_step(self, op: Op, layers: list[Layer], key: str) -> Step | None:
        model, known = op_fields(op), mistakes.op_tensors(op)
        if "steps" not in model.model_fields:
            for layer in (layer for layer in layers if layer.steps):
                self.complain(layer.locate("steps"), f"{op.name} is an op and has no steps.")
            layers = [layer.without_steps() for layer in layers]
        layers = [layer.for_op_that_reads(known["read"]) for layer in layers]
        fields = self.validated(model, layers, top=not key)
        self.report(layers, mistakes.misnamed_tensors(merged(layers), known, op.name))
        return Step(key, fields, op, {}, _set_by_user(layers)) if fields else None

    def _pipeline_step(self, layers: list[Layer], key: str) -> Step | None:
        shortcuts = _shortcuts(layers)
        layers = [layer.with_shortcuts(shortcuts) for layer in layers]
        own = [layer.without_steps() for layer in layers]
        fields = self.validated(PipelineFields, own, top=not key)
        steps = self._inner_steps(layers, key)
        step = Step(key, fields, None, steps, _set_by_user(own)) if fields and steps else None
        known = mistakes.pipeline_tensors(step) if step else {}
        self.report(own, mistakes.misnamed_tensors(merged(own), known, "The pipeline"))
        order = fields.order if fields else None
        if order and steps and len(steps.keys() & order) < len(order):
            message = f"Name each step at most once. Choose from: {listing(steps, most=24)}."
            self.report(own, [(["order"], message)])
            return None
        return step and step.in_order()

    def validated[Model: Strict](
        self, model: type[Model], layers: list[Layer], top: bool
    ) -> Model | None:
        for layer in layers:
            for key in (key for key, value in layer.values.items() if value is None):
                if key not in (*keys_of(model), *CHOICES, "steps"):
                    self.complain(layer.locate(key), mistakes.unknown_key(key, model, top))
        try:
            return model.model_validate(merged(layers))
        except ValidationError as error:
            self.report(layers, mistakes.explain(error, model, top))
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
        values, problems = self._document(file)
        within = (*includer.within, file.resolve())
        values = with_absolute_paths(values, file)
        layer = replace(includer, values=values, file=file, place=(), within=within)
        for place, message in problems:
            self.complain(layer.locate(*place), message)
        return layer


def _set_by_user(layers: Sequence[Layer]) -> frozenset[str]:
    return frozenset(merged(layer for layer in layers if not is_shipped(layer.file)))


def _shortcuts(layers: Sequence[Layer]) -> dict[str, list[str]]:
    """Nothing if they are malformed, which validation then reports."""
    try:
        shortcuts = merged(layer.without_steps() for layer in layers).get("shortcuts", {})
        return PipelineFields.model_validate({"shortcuts": shortcuts}).shortcuts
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
            return pipeline_configs().get(name) or absolute_path(name, layer.file)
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
