"""Which of a checkpoint's tensors each step takes, and the options that come with them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from biotorch_assembly.assembly.config.paths import file_paths
from biotorch_assembly.assembly.config.steps import Config, Step
from biotorch_assembly.assembly.weights.block_choice import block_for, published_order
from biotorch_assembly.assembly.weights.saved_options import options_of_trunk_step
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.checkpoints.blocks import Block
from biotorch_assembly.files.checkpoints.checkpoint import Checkpoint, open_checkpoint
from biotorch_assembly.files.checkpoints.names import without_rounds
from biotorch_assembly.files.checkpoints.parameters import OpParameters, model_config
from biotorch_assembly.files.checkpoints.stored_options import OPTIONS_KEY, take_options
from biotorch_assembly.files.tensors import Header

OWN_WRAPPERS = ("state_dict", "model_state_dict")
Checkpoints = Mapping[str, Checkpoint | None]
"""By the key of each step that names `weights`. None stands for `random`."""


@dataclass(eq=False)
class Selection:
    """The parameters of one step and those within it."""

    key: str
    label: str = ""
    headers: dict[str, Header] | None = None
    """Under our names, without the step's own path. None for random parameters."""
    options: dict[tuple[str, str], tuple[Any, str]] = field(default_factory=dict)
    """By step key and option: the value that the parameters call for, and who says so."""
    block_label: str = ""
    notes: list[str] = field(default_factory=list)
    reports_unused: bool = True
    must_keep_all: dict[str, Mapping[str, str]] = field(default_factory=dict)
    config_files: list[Path] = field(default_factory=list)

    def imply(self, step: Step, options: Mapping[str, Any], origin: str) -> None:
        self.options |= {(step.key, n): (options[n], origin) for n in options if n in step.options}


def open_weights(root: Step) -> Checkpoints:
    opened = cache(open_checkpoint)  # Several steps may name one file.
    steps = (step for step in root.walk() if step.fields.weights)
    files = {s.key: file_paths(s.fields.weights or (), f"{s.key}weights") for s in steps}
    return {key: opened(tuple(named)) if named else None for key, named in files.items()}


def select_example(config: Config) -> list[Selection]:
    """The example's parameters, if they may stand in for the user's."""
    fields = config.root.fields
    if not fields.example.weights or fields.weights or config.has_own_inputs:
        return []
    if not (files := file_paths(fields.example.weights, "example.weights")):
        return [Selection("")]
    checkpoint = open_checkpoint(files)
    return [Selection("", checkpoint.label, checkpoint.headers, reports_unused=False)]


def select(
    step: Step, checkpoints: Checkpoints, nearest: Checkpoint | None = None, served: bool = False
) -> Iterator[Selection]:
    """A step is `served` if an outer step's selection has its parameters."""
    if step.key in checkpoints:
        nearest, served = checkpoints[step.key], False
        if not nearest:
            yield Selection(step.key)
    if nearest and (not served or step.fields.prefix is not None):
        one_set, prefix, note = _choose_set(step, nearest)
        nearest = nearest if note else one_set  # The user's choice holds for inner steps too.
        try:
            selection = _select_from(step, one_set, prefix)
        except AssemblyError as error:
            raise AssemblyError(f"{error} {note}".strip()) from None
        if served := selection is not None:
            selection.notes += filter(None, [note])
            yield selection
    for inner in step.steps.values():
        yield from select(inner, checkpoints, nearest, served)


def _choose_set(step: Step, checkpoint: Checkpoint) -> tuple[Checkpoint, str | None, str]:
    # In a file of ours, names such as `model` and `ema` are those of steps.
    is_ours = any(OPTIONS_KEY in metadata for metadata in checkpoint.metadata.values())
    if is_ours or not checkpoint.weight_sets or _has_step(step, checkpoint.weight_sets):
        return checkpoint, step.fields.prefix, ""
    return checkpoint.one_set(step.fields.prefix, step.key)


def _has_step(step: Step, names: Collection[str]) -> bool:
    return any(name in inner.steps for inner in step.walk() for name in names)


def _select_from(step: Step, checkpoint: Checkpoint, prefix: str | None) -> Selection | None:
    """None for a step that needs nothing, or whose steps each look for their own block."""
    ops = (inner.op for inner in step.walk() if inner.op)
    parameters = {name for op in ops for name in op.any_mode.held_by("parameters")}
    if not parameters and not step.fields.weights:
        return None
    is_ours = any(name.rpartition(".")[2] in parameters for name in checkpoint.headers)
    if is_ours or not checkpoint.blocks.find(prefix or ""):
        return _under_our_names(step, checkpoint, prefix or "")
    block = block_for(step, checkpoint, prefix)
    return _from_block(step, checkpoint, block) if block else None


def _under_our_names(step: Step, checkpoint: Checkpoint, typed: str) -> Selection:
    prefix = f"{typed.rstrip('.')}." if typed.rstrip(".") else ""
    wrappers = () if _has_step(step, OWN_WRAPPERS) else OWN_WRAPPERS
    headers = checkpoint.under(prefix, step.key, wrappers)
    selection = Selection(step.key, checkpoint.label, headers)
    # An inner step with a prefix takes from the same names, and reports on its own share.
    selection.reports_unused = bool(prefix) or not _has_inner_prefix(step)
    for file, stored in take_options(checkpoint, prefix, headers):
        stored[""] = options_of_trunk_step(without_rounds(prefix), step) | stored[""]
        for path, options in stored.items():
            if inner := step.step_at(path):
                selection.imply(inner, options, file)
    return selection


def _has_inner_prefix(step: Step) -> bool:
    sharing = (inner for inner in step.steps.values() if not inner.fields.weights)
    return any(inner.fields.prefix is not None or _has_inner_prefix(inner) for inner in sharing)


def _from_block(step: Step, checkpoint: Checkpoint, block: Block) -> Selection:
    config, model = model_config(block, checkpoint.metadata), block.names.table.model
    headers: dict[str, Header] = {}
    selection = Selection(step.key, checkpoint.label, headers, config_files=config.files)
    selection.block_label, selection.notes = block.label, list(filter(None, [block.omission]))
    if block.lacks_msa_track:
        selection.block_label = f"only the pair updates ({', '.join(step.steps)}) of {block.label}"
    for path, each in block.walk():
        inner, other = step.step_at(without_rounds(path)), each.entry.other_order
        if inner and other and (stack := inner.step_at(f"{other['step']}.")):
            selection.imply(stack, {"order": published_order(each, stack)}, model)
        if not inner or not inner.op or each.steps:
            continue
        part = OpParameters(each, config)
        heads = part.required_heads(vars(inner.fields), step.shortest_key(f"{inner.key}heads"))
        headers |= {path + name: header for name, header in part.parameters(heads).items()}
        part.require_decided(inner.chosen, inner.key)
        selection.imply(inner, part.options, model)
        selection.must_keep_all[inner.key] = each.entry.must_keep_all
        if heads and not heads.origin.startswith("axis"):
            if "heads" not in inner.chosen:
                selection.options[inner.key, "heads"] = heads
            elif released := part.released_heads():
                selection.options[inner.key, "heads"] = released.value, "the published model"
    return selection
