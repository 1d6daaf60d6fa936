"""Names of residues and templates, which an input file may carry as metadata."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

NAMES_KEY = "biotorch_assembly.names"

Names = dict[str, list[str]]


def read_names(files: Iterable[Path]) -> Names:
    """They only label pictures, so a file of another format or with other metadata gives none."""
    names: Names = {}
    for file in files:
        with suppress(SafetensorError, ValueError, RecursionError), safe_open(file, "pt") as opened:
            stored = json.loads((opened.metadata() or {}).get(NAMES_KEY, "{}"))
            for axis, labels in stored.items() if isinstance(stored, dict) else ():
                if isinstance(labels, list):
                    names.setdefault(axis, [str(label) for label in labels])
    return names
