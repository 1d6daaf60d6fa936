"""What each `weights` key supplies: parameters under our names, and options that go with them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from biotorch_assembly.assembly.block_choice import choose_block, without_rounds
from biotorch_assembly.assembly.config import Step
from biotorch_assembly.assembly.published import Part, own_config
from biotorch_assembly.assembly.schema import RANDOM
from biotorch_assembly.errors import AssemblyError, listing, suggest
from biotorch_assembly.files.layouts.blocks import Block, find_blocks
from biotorch_assembly.files.layouts.names import unwrapped
from biotorch_assembly.files.shards import checkpoint_files
from biotorch_assembly.files.tensors import Header, read_headers, read_metadata
from biotorch_assembly.ops.axes import Size

OPTIONS_KEY = "biotorch_assembly.options"
"""In a converted file's metadata: JSON of each step's options, by its path without rounds."""
OWN_WRAPPERS = ("state_dict", "model_state_dict")


def file_paths(names: list[str], key: str) -> list[Path]:
    """The files that `inputs` or `weights` names: none for `random`."""
    if names == [RANDOM]:
        return []
    if RANDOM in names:
        raise AssemblyError(f"{key} is either `random` or files, not both.")
    return [Path(name) for name in names]


@dataclass
class Supply:
    """The parameters of one step and those within it. `headers` is None for random ones."""

    key: str
    files: list[Path]
    headers: dict[str, Header] | None
    used: set[str] = field(default_factory=set)
    accounted_for: set[str] = field(default_factory=set)
    """Not used, and not worth a note: another mode's parameters, or a round's that is left out."""
    if_lacking: str = ""
    """For a published block, whose tensors are all there: why a step may still want others."""

    @classmethod
    def of(cls, names: list[str], key: str) -> "Supply":
        paths = file_paths(names, f"{key}weights")
        files = [file for path in paths for file in checkpoint_files(path)]
        return cls(key, paths, read_headers(files) if files else None)

    @property
    def label(self) -> str:
        return listing(map(str, self.files))

    @cached_property
    def depths(self) -> dict[str, int]:
        """For each prefix of a name: how many numbered rounds follow it, which may be 0."""
        depths: dict[str, int] = {}
        for name in self.headers or ():
            prefix = ""
            for part in name.split("."):
                rounds = int(part[:9]) + 1 if part.isascii() and part.isdigit() else 0
                depths[prefix] = max(depths.get(prefix, 0), rounds)
                prefix += f"{part}."
        return depths

    def take(self, name: str, axes: str, needed_by: str, inputs: set[str]) -> Header | None:
        self.used.add(name)
        if self.headers is None:
            return None
        if name not in self.headers:
            raise AssemblyError(
                f"{needed_by} needs the parameter {name} [{axes}], which is not in {self.label}. "
                + (self.if_lacking or self._advice(name, list(self.headers), inputs))
            )
        return self.headers[name]

    def _advice(self, name: str, held: list[str], inputs: set[str]) -> str:
        key = self.key.removeprefix("example.")
        scopes = [other.removesuffix(f".{name}") for other in held if other.endswith(f".{name}")]
        if scopes and self.used == {name}:
            return f"It has one under {listing(scopes)}. Pick one with {key}prefix=NAME."
        nearby = sorted(held, key=lambda other: not other.startswith(name.rpartition(".")[0]))
        swapped = " Are inputs and weights swapped?" * bool(inputs.intersection(held))
        return (
            f"It holds {listing(nearby) or 'nothing'}.{swapped} Name a file that has it, or "
            f"say {key}weights=random."
        )

    def leftovers(self) -> list[str]:
        unused = [
            n for n in self.headers or () if n not in self.used and n not in self.accounted_for
        ]
        if unused and not self.used:
            raise AssemblyError(
                f"No parameter is taken from {self.label}: the steps name their own `weights` or "
                f"need none. Remove {self.key}weights, or the steps' own."
            )
        return [f"Not used from {self.label}: {listing(unused)}."] if unused else []


class Supplies:
    """Finds each step's supply, and gives the steps the options that their parameters call for."""

    def __init__(self, root: Step) -> None:
        self.by_step: dict[str, Supply] = {}
        self.must_keep_all: dict[str, Mapping[str, str]] = {}
        self.config_files: list[Path] = []
        self.notes: list[str] = []
        self._options: dict[str, dict[str, Any]] = {}
        self._visit(root, None, covered=False)
        self.root = self._with_options(root)

    def _visit(self, step: Step, named: Supply | None, covered: bool) -> None:
        """`named` is the nearest `weights`. A step is `covered` if an outer one supplies it."""
        if step.fields.weights:
            named, covered = Supply.of(step.fields.weights, step.key), False
        elif named and named.headers and step.fields.prefix is not None:
            covered = False
            named.accounted_for.update(named.headers)
        if named and not covered and (supply := self._supply(step, named)):
            self.by_step[step.key], covered = supply, True
        for inner in step.steps.values():
            self._visit(inner, named, covered)

    def _supply(self, step: Step, named: Supply) -> Supply | None:
        if named.headers is None:
            return named
        ops = {inner.op for inner in step.walk() if inner.op}
        parameters = {name for op in ops for name in op.any_mode.held_by("parameters")}
        if not parameters and step.key != named.key:
            return None
        is_ours = any(name.rpartition(".")[2] in parameters for name in named.headers)
        if is_ours or not (blocks := find_blocks(named.headers, step.fields.prefix)):
            return self._own_file(step, named)
        block = choose_block(step, blocks, named.label)
        if not block:
            return None
        headers = self._published(step, block)
        advice = f"{block.label} has none: leave out the option that calls for it."
        return Supply(step.key, named.files, headers, if_lacking=advice)

    def _own_file(self, step: Step, named: Supply) -> Supply:
        assert named.headers is not None
        headers = named.headers
        if not any(key in inner.steps for inner in step.walk() for key in OWN_WRAPPERS):
            headers = unwrapped(headers, OWN_WRAPPERS)
        prefix = (step.fields.prefix or "").rstrip(".")
        prefix += "." * bool(prefix)
        within = {n.removeprefix(prefix): h for n, h in headers.items() if n.startswith(prefix)}
        if prefix and not within:
            scopes = dict.fromkeys(name.rpartition(".")[0] for name in headers if "." in name)
            raise AssemblyError(
                f"{step.key}prefix={step.fields.prefix} starts no name in {named.label}. "
                f"{suggest(prefix[:-1], scopes)} To take the whole file, say {step.key}prefix=null."
            )
        for file in dict.fromkeys(header.file for header in within.values() if header.file):
            said: dict[str, Any] = {}
            for path, options in _stored_options(file).items():
                if path.startswith(start := without_rounds(prefix)):
                    said |= self._imply(step, path.removeprefix(start), options, file.name)
            if said:
                self._say_taken(step, file.name, said)
        accounted_for = named.accounted_for if step.key == named.key else set()
        return Supply(step.key, named.files, within, accounted_for=accounted_for)

    def _published(self, step: Step, block: Block) -> dict[str, Header]:
        config = own_config(block)
        self.config_files += config.files
        headers: dict[str, Header] = {}
        said: dict[str, Any] = {}
        for path, inner_block in block.parts.items():
            inner, part = _supplied_step(step, path), Part(inner_block, config)
            if not inner:
                continue
            heads = _heads(part, inner, step.shortest_key(f"{inner.key}heads"))
            headers |= {path + name: h for name, h in part.parameters(heads).items()}
            for name, choices in part.undecided.items():
                if name not in inner.chosen:
                    raise AssemblyError(
                        f"The names of {block.label} do not tell its {name}. Say "
                        + " or ".join(f"{inner.key}{name}={choice}" for choice in choices)
                    )
            said |= self._imply(step, path, part.options, inner_block.names.table.model)
            if heads and not heads.origin.startswith("axis"):
                self._options[inner.key]["heads"] = heads.value
                if "heads" not in inner.chosen:
                    said["heads"] = f"{heads.value} (from {heads.origin})"
                elif (usual := part.published_heads()) and usual.value != heads.value:
                    self._say_overruled(
                        inner, "heads", heads.value, "the published model", usual.value
                    )
            self.must_keep_all[inner.key] = inner_block.entry.must_keep_all
        self._say_taken(step, block.label, said)
        return headers

    def _say_taken(self, step: Step, source: str, options: Mapping[str, Any]) -> None:
        settings = ", ".join(f"{name}={value}" for name, value in options.items())
        user = f"{step.key[:-1]} takes" if step.key else "Taking"
        self.notes.append(f"{user} {source}{f', with {settings}' * bool(options)}.")

    def _say_overruled(self, step: Step, name: str, own: Any, origin: str, theirs: Any) -> None:
        self.notes.append(f"{step.key}{name}={own} is set, where {origin} has {theirs}.")

    def _imply(
        self, step: Step, path: str, options: Mapping[str, Any], origin: str
    ) -> dict[str, Any]:
        """Set the options that the user has left open. Returns those that this changes."""
        if not (inner := _supplied_step(step, path)):
            return {}
        own = inner.options
        changed = {name: value for name, value in options.items() if own.get(name, value) != value}
        for name in inner.chosen & changed.keys():
            self._say_overruled(inner, name, own[name], origin, changed.pop(name))
        self._options.setdefault(inner.key, {}).update(changed)
        return changed

    def _with_options(self, step: Step) -> Step:
        fields = step.fields
        if options := self._options.get(step.key):
            try:
                fields = fields.model_validate(fields.model_dump(exclude_none=True) | options)
            except ValidationError as error:
                first = error.errors()[0]
                raise AssemblyError(
                    f"The checkpoint's config gives {step.key}{first['loc'][0]}="
                    f"{first['input']!r:.80}: {first['msg']}."
                ) from None
        steps = {name: self._with_options(inner) for name, inner in step.steps.items()}
        return replace(step, fields=fields, steps=steps)


def options_metadata(root: Step) -> dict[str, str]:
    """What a converted file must remember, since no name in it says so: a direction, a radius."""
    options = {
        root.path_to(step): {
            k: value for k, value in step.options.items() if k not in step.op.sizes
        }
        for step in root.walk()
        if step.op
    }
    return {OPTIONS_KEY: json.dumps(options)}


def _stored_options(file: Path) -> dict[str, dict[str, Any]]:
    text = read_metadata(file).get(OPTIONS_KEY)
    try:
        return TypeAdapter(dict[str, dict[str, Any]]).validate_json(text) if text else {}
    except ValidationError:
        raise AssemblyError(f"{file} has damaged metadata. Convert it again.") from None


def _supplied_step(step: Step, path: str) -> Step | None:
    """The op at a path of parameters, unless it was removed or has a supply of its own."""
    for name in without_rounds(path).split(".")[:-1]:
        inner = step.steps.get(name)
        if not inner or inner.fields.weights or inner.fields.prefix is not None:
            return None
        step = inner
    return step if step.op else None


def _heads(part: Part, step: Step, typed: str) -> Size | None:
    if not part.fuses_heads:
        return None
    sizes = {name: getattr(step.fields, name, None) for name in part.op.sizes}
    if heads := part.heads({name: size for name, size in sizes.items() if size}):
        return heads
    raise AssemblyError(
        f"{part.block.label} keeps its heads in one matrix, and its sizes are not the published "
        f"ones, so nothing tells their number. Say {typed}=N."
    )
