"""How published models name their tensors: a table per model, in the YAML files beside this one.

In a table, `at`, `beside`, `stacked` and the keys of `when` and `renames` are regular expressions
over names whose parts are joined by dots.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from biotorch_assembly.files.documents import read_document

ROUND = "#"


@dataclass(frozen=True)
class Entry:
    """A kind of block: one op's `tensors`, or a pipeline's `steps`."""

    runs_as: Sequence[str]
    """The ops, or the shipped pipeline, that give upstream's result with it."""
    at: str | None = None
    """How the names of such blocks end: empty for the whole model, None if they have none."""
    unless: str | None = None
    """How the name of a tensor ends that shows the file to be of another model."""
    tensors: Mapping[str, str] = field(default_factory=dict)
    """Upstream's name for each parameter. `a or b` allows either, and `a[1/4]` is the first
    quarter of the output channels."""
    zeros: Mapping[str, str] = field(default_factory=dict)
    """Biases that upstream lacks, each with the matrix that it belongs to."""
    steps: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each step, its entry and its name upstream. `#` stands for the number of a round.
    Their order here means nothing: the pipeline in `runs_as` states it."""
    beside: str | None = None
    """Children of the block that its result does not depend on, and so are not left over."""
    leaves_msa_track: bool = False
    """Whether upstream updates the pair from an MSA between these steps."""
    other_order: Mapping[str, Any] = field(default_factory=dict)
    """The pipeline's `step` runs its steps `as_in` another shipped pipeline, if the block `holds`
    one tensor or lies `beside` another, `unless_beside` a third."""
    options: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    """Where the checkpoint's own config has an option or size. `key/2` halves it."""
    when: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Other `options` or `config` for blocks whose name ends so."""
    released_sizes: Sequence[Mapping[str, int]] = ()
    """The released model's axes, from which the heads follow if all others match."""
    must_keep_all: Mapping[str, str] = field(default_factory=dict)
    """Masks under which the op departs from upstream, each with what to tell the user."""
    not_as: Mapping[str, str] = field(default_factory=dict)
    """Ops that look as if they could run it, each with the reason why not."""


@dataclass(frozen=True, eq=False)
class Table:
    model: str
    matrices: Literal["in_out", "out_in"]
    blocks: Mapping[str, Entry]
    renames: Mapping[str, str]
    wrappers: Sequence[str] = ()
    """The keys under which a pickle may hold the weights, in order of preference."""
    stacked: str | None = None
    model_type: str | None = None
    """Set if the model keeps its config in a config.json, which then has this `model_type`."""


@cache
def tables() -> list[Table]:
    documents = (read_document(file)[0] for file in sorted(Path(__file__).parent.glob("*.yaml")))
    return [
        Table(**{**table, "blocks": {name: Entry(**e) for name, e in table["blocks"].items()}})
        for table in documents
    ]
