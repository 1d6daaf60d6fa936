"""Which block of a checkpoint a step means, or why none will do."""

from collections.abc import Sequence
from functools import cache

from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.checkpoints import search
from biotorch_assembly.files.checkpoints.blocks import Block
from biotorch_assembly.files.checkpoints.checkpoint import Checkpoint
from biotorch_assembly.files.checkpoints.names import without_rounds


def choose_block(step: Step, checkpoint: Checkpoint, prefix: str | None) -> Block | None:
    """None for a pipeline that is no block, whose steps then each look for their own."""
    blocks, label = checkpoint.blocks.find(prefix or ""), checkpoint.label
    kind = step.op.name if step.op else step.published
    fitting = [b for b in blocks if kind in b.entry.runs_as] if kind else _with_steps(step, blocks)
    if not fitting and not kind and prefix is None:
        return None
    kind = kind or "this pipeline"
    if not (chosen := fitting if prefix is None else search.blocks_under(prefix, fitting)):
        there = search.suggest_commands(search.blocks_under(prefix or "", blocks))
        if fitting:
            advice = search.suggest_block(prefix or "", fitting)
            raise AssemblyError(
                f"{step.key}prefix={prefix} names no block for {kind} in {label}. "
                + (f"{there}Choose from: {search.family_names(fitting)}." if there else advice)
            )
        for block in (block for block in blocks if kind in block.entry.not_as):
            reason, command = block.entry.not_as[kind], " ".join(block.arguments)
            raise AssemblyError(f"{kind} cannot run {block.label}. {reason} Say {command}.")
        raise AssemblyError(
            f"{label} has no block for {kind}. {there or search.suggest_commands(blocks)}"
            "`inspect` lists all that it holds."
        )
    chosen = search.outermost(chosen)
    first, *others = chosen = [block for block in chosen if _agrees(block, step)] or chosen
    if others:
        whole = search.outermost([b for b in blocks if b.steps and all(map(b.holds, chosen))])
        raise AssemblyError(
            f"{label} has {len(chosen)} blocks for {kind}: {search.family_names(chosen)}. Pick one "
            f"with {step.key}prefix={'.'.join(filter(None, [checkpoint.weight_set, first.name]))}"
            + (f", or run them all with {' '.join(whole[-1].arguments)}." if whole else ".")
        )
    if first.problem:
        raise AssemblyError(f"{first.label} in {label} does not fit {kind}: {first.problem}.")
    return first


def published_order(block: Block, stack: Step) -> list[str]:
    """The order of the steps of `stack`, which differs among the models that have this block."""
    if block.other_order:
        return list(_shipped(block.other_order).steps)
    # Without `order`, any departure from the usual one is the user's own copy of the pipeline.
    usual = _shipped(block.entry.runs_as[0]).steps[block.entry.other_order["step"]]
    return list(usual.steps if "order" in stack.chosen else stack.steps)


@cache
def _shipped(pipeline: str) -> Step:
    return load_config({"pipeline": pipeline}).root


def _with_steps(pipeline: Step, blocks: Sequence[Block]) -> list[Block]:
    """The blocks that have just these steps, and whose shipped pipeline runs them in this order."""
    own = {pipeline.path_to(step): step.op.name for step in pipeline.walk() if step.op}

    def fits(block: Block) -> bool:
        parts = {without_rounds(path): part.entry.runs_as for path, part in block.parts.items()}
        if own.keys() != parts.keys() or any(op not in parts[path] for path, op in own.items()):
            return False
        shipped = _shipped(block.entry.runs_as[0])
        return [path for path in map(shipped.path_to, shipped.walk()) if path in own] == list(own)

    return list(filter(fits, blocks))


def _agrees(block: Block, step: Step) -> bool:
    options = block.stated("options").items()
    return all(step.options[name] == value for name, value in options if name in step.chosen)
