"""What is taken from a structure file, in one form for mmCIF and PDB."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Atom(NamedTuple):
    """The fields stay text, so that a bad value does harm only where it is used."""

    residue_name: str
    number: str
    insertion: str
    listed_number: str
    """mmCIF's label_seq_id."""
    section: int | str
    """It changes where the file ends a molecule: at a TER line, or with the label_asym_id."""
    segment: str
    entity: str | None
    """The key of its listed sequence, or None if the file does not say."""
    record: str
    name: str
    location: str
    occupancy: str
    x: str
    y: str
    z: str
    source: str
    """Where the file has it, such as `line 12`."""


class Skipped(NamedTuple):
    """For messages on a file that has more atoms than those of its first model."""

    read: str
    """Where the atoms that count are, such as `in its first model`."""
    dropped: str
    """What the others are, such as `later models (2)`."""


@dataclass(frozen=True)
class Structure:
    """The first model, with all alternate locations."""

    chain_ids: list[str]
    """The author's."""
    atoms_of: Callable[[str], list[Atom]]
    """The atoms that have a chain id. They are made on demand, as most runs need one chain."""
    sequences: dict[str, dict[str, str]]
    """The residue names that the file lists for each entity, by their listed numbers."""
    skipped: Skipped | None
    has_other_ids: bool = False
    """Whether the chains also have a label_asym_id, which a user may type by mistake."""
