"""What each `weights` key supplies: parameters under our names, and options that go with them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from biotorch_assembly.assembly.config.schema import RANDOM
from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.assembly.weights.block_choice import choose_block, without_rounds
from biotorch_assembly.assembly.weights.published import Part, own_config
from biotorch_assembly.assembly.weights.saved_options import (
    as_json,
    has_saved_options,
    is_option,
    options_in_metadata,
    options_in_names,
    options_of_usual_step,
)
from biotorch_assembly.errors import AssemblyError, listing, suggest
from biotorch_assembly.files.layouts.blocks import Block, find_blocks
from biotorch_assembly.files.layouts.names import unwrapped
from biotorch_assembly.files.layouts.weight_sets import named_set, weight_sets, within_set
from biotorch_assembly.files.shards import checkpoint_headers
from biotorch_assembly.files.tensors import Header
from biotorch_assembly.ops.declare.axes import Size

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
    weight_set: str = ""
    """Which copy of the model `prefix` chose, in a file that has several."""

    @classmethod
    def of(cls, names: list[str], key: str) -> "Supply":
        paths = file_paths(names, f"{key}weights")
        return cls(key, paths, checkpoint_headers(paths) if paths else None)

    def sets_for(self, step: Step) -> list[str]:
        """The file's copies of the model. In a file of ours, such names may be those of steps."""
        sets = self._weight_sets
        are_steps = any(key in inner.steps for inner in step.walk() for key in sets)
        return [] if are_steps or (sets and any(map(has_saved_options, self.files))) else sets

    @cached_property
    def _weight_sets(self) -> list[str]:
        return weight_sets(self.headers or {})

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
        self._implied: dict[str, set[str]] = defaultdict(set)
        self._visit(root, None, covered=False)
        self.root = self._with_options(root)

    def _visit(self, step: Step, named: Supply | None, covered: bool) -> None:
        """`named` is the nearest `weights`. A step is `covered` if an outer one supplies it."""
        if step.fields.weights:
            named, covered = Supply.of(step.fields.weights, step.key), False
        elif named and named.headers and step.fields.prefix is not None:
            covered = False
            named.accounted_for.update(named.headers)
        if named and not covered:
            own, in_set, note = step, named, ""
            if sets := named.sets_for(step):
                own, in_set, note = _in_one_set(step, named, sets)
                named = named if note else in_set  # The user's choice holds for inner steps too.
            try:
                supply = self._supply(own, in_set)
            except AssemblyError as error:
                raise AssemblyError(f"{error} {note}".strip()) from None
            if supply:
                self.by_step[step.key], covered = supply, True
                self.notes += filter(None, [note])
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
        block = choose_block(step, blocks, named.label, named.weight_set)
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
            names = [name for name, header in within.items() if header.file == file]
            said: dict[str, Any] = {}
            for path, options in _stored_options(step, file, prefix, names).items():
                said |= self._imply(step, path, options, file.name)
            if said:
                self._say_taken(step, file.name, said)
        within = {name: header for name, header in within.items() if not is_option(name)}
        accounted_for = named.accounted_for if step.key == named.key else set()
        return Supply(step.key, named.files, within, accounted_for=accounted_for)

    def _published(self, step: Step, block: Block) -> dict[str, Header]:
        config = own_config(block)
        self.config_files += config.files
        headers: dict[str, Header] = {}
        said: dict[str, Any] = {}
        for path, inner_block in block.parts.items():
            inner, part = _supplied_step(step, path), Part(inner_block, config)
            if not inner or not inner.op:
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
        for path, (order, is_other) in block.orders.items():
            inner = _supplied_step(step, path)
            if inner and not is_other and "order" not in inner.chosen:
                order = list(inner.steps)  # Any departure from the usual one is the user's own.
            said |= self._imply(step, path, {"order": order}, block.names.table.model)
        self._say_taken(step, block.label_of_part, said)
        self.notes += filter(None, [block.omission])
        return headers

    def _say_taken(self, step: Step, source: str, options: Mapping[str, Any]) -> None:
        settings = ", ".join(f"{name}={_typed(value)}" for name, value in options.items())
        user = f"{step.key[:-1]} takes" if step.key else "Taking"
        self.notes.append(f"{user} {source}{f', with {settings}' * bool(options)}.")

    def _say_overruled(self, step: Step, name: str, own: Any, origin: str, theirs: Any) -> None:
        self.notes.append(
            f"{step.key}{name}={_typed(own)} is set, where {origin} has {_typed(theirs)}."
        )

    def _imply(
        self, step: Step, path: str, options: Mapping[str, Any], origin: str
    ) -> dict[str, Any]:
        """Set the options that the user has left open. Returns those that this changes."""
        if not (inner := _supplied_step(step, path)):
            return {}
        own = as_json(inner.options)
        options = {name: value for name, value in options.items() if name in own}
        if not inner.op and isinstance(order := options.get("order"), list):
            # Of the steps that are still there.
            options["order"] = [
                name for name in dict.fromkeys(map(str, order)) if name in inner.steps
            ]
        changed = {name: value for name, value in options.items() if own[name] != value}
        for name in inner.chosen & changed.keys():
            self._say_overruled(inner, name, own[name], origin, changed.pop(name))
        self._options.setdefault(inner.key, {}).update(changed)
        self._implied[inner.key].update(options)
        return changed

    def _with_options(self, step: Step) -> Step:
        fields = step.fields
        if options := self._options.get(step.key):
            try:
                values = fields.model_dump(exclude_none=True) | options
                fields = fields.model_validate(values, strict=False)  # JSON has no enum or tuple.
            except ValidationError as error:
                first = error.errors()[0]
                raise AssemblyError(
                    f"The checkpoint's config gives {step.key}{first['loc'][0]}="
                    f"{first['input']!r:.80}: {first['msg']}."
                ) from None
        steps = {name: self._with_options(inner) for name, inner in step.steps.items()}
        implied = frozenset(self._implied[step.key])
        return replace(step, fields=fields, steps=steps, implied=implied).in_order()


def _in_one_set(step: Step, named: Supply, sets: list[str]) -> tuple[Step, Supply, str]:
    """As if the file held only the set that `prefix` names, or else the first, with a note."""
    assert named.headers
    if found := named_set(step.fields.prefix or "", sets):
        key, rest = found
        fields = step.fields.model_copy(update={"prefix": rest or None})
        narrowed = replace(named, headers=within_set(named.headers, key), weight_set=key)
        return replace(step, fields=fields), narrowed, ""
    key, *others = sets
    prefix = ".".join(filter(None, [others[0], step.fields.prefix]))
    note = (
        f"{named.label} holds several sets of weights. This takes {key}, and not "
        f"{listing(others)}. For that, say {step.key}prefix={prefix}."
    )
    return step, replace(named, headers=within_set(named.headers, key)), note


def _stored_options(
    step: Step, file: Path, prefix: str, names: list[str]
) -> dict[str, dict[str, Any]]:
    """What a file of ours says of the steps under `prefix`, by their paths without rounds."""
    start, stored = without_rounds(prefix), defaultdict[str, dict[str, Any]](dict)
    for path, key, value in options_in_names(names):
        if stored[without_rounds(path)].setdefault(key, value) != value:
            raise AssemblyError(
                f"{file} gives {without_rounds(path)}{key} more than one value. All rounds of a "
                "step have the same options."
            )
    for path, options in options_in_metadata(file).items():
        if path.startswith(start):
            stored[path.removeprefix(start)] |= options
    if step.op and start:
        stored[""] = options_of_usual_step(start.split(".")[-2], step) | stored[""]
    return stored


def _typed(value: Any) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)


def _supplied_step(step: Step, path: str) -> Step | None:
    """The step at a path of parameters, unless it was removed or has a supply of its own."""
    for name in without_rounds(path).split(".")[:-1]:
        inner = step.steps.get(name)
        if not inner or inner.fields.weights or inner.fields.prefix is not None:
            return None
        step = inner
    return step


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
