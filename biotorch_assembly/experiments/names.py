"""Names of residues and templates, which an input file may carry as metadata."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from biotorch_assembly.files.tensors import read_metadata

NAMES_KEY = "biotorch_assembly.names"

Names = dict[str, list[str]]


def read_names(files: Iterable[Path]) -> Names:
    """They only label pictures, so a file with other metadata gives none."""
    names: Names = {}
    for file in files:
        with suppress(ValueError, RecursionError):
            stored = json.loads(str(read_metadata(file).get(NAMES_KEY)))
            for axis, labels in stored.items() if isinstance(stored, dict) else ():
                if isinstance(labels, list):
                    names.setdefault(axis, [str(label) for label in labels])
    return names
