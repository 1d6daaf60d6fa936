"""Match a step with a published block. The block's shipped pipeline states its order of steps."""

from functools import cache

from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.config.steps import Step
from biotorch_assembly.files.checkpoints.blocks import Block
from biotorch_assembly.files.checkpoints.checkpoint import Checkpoint
from biotorch_assembly.files.checkpoints.choice import choose_block
from biotorch_assembly.files.checkpoints.names import without_rounds


def block_for(step: Step, checkpoint: Checkpoint, prefix: str | None) -> Block | None:
    """None for a pipeline that is no block, whose steps then each look for their own."""
    kind, blocks = step.op.name if step.op else step.published, checkpoint.blocks.find(prefix or "")
    fitting = [b for b in blocks if (kind in b.entry.runs_as if kind else _has_steps_of(step, b))]
    if not fitting and not kind and prefix is None:
        return None
    options = {name: value for name, value in step.options.items() if name in step.chosen}
    return choose_block(checkpoint, prefix, fitting, kind or "this pipeline", step.key, options)


def published_order(block: Block, stack: Step) -> list[str]:
    """The order of the steps of `stack`, which differs among the models that have this block."""
    if block.other_order:
        return list(_shipped(block.other_order).steps)
    # Without `order`, any departure from the usual one is the user's own copy of the pipeline.
    usual = _shipped(block.entry.runs_as[0]).steps[block.entry.other_order["step"]]
    return list(usual.steps if "order" in stack.chosen else stack.steps)


def _has_steps_of(pipeline: Step, block: Block) -> bool:
    own = {pipeline.path_to(step): step.op.name for step in pipeline.walk() if step.op}
    parts = {without_rounds(path): part.entry.runs_as for path, part in block.parts.items()}
    if own.keys() != parts.keys() or any(op not in parts[path] for path, op in own.items()):
        return False
    shipped = _shipped(block.entry.runs_as[0])
    return [path for path in map(shipped.path_to, shipped.walk()) if path in own] == list(own)


@cache
def _shipped(pipeline: str) -> Step:
    return load_config({"pipeline": pipeline}).root
