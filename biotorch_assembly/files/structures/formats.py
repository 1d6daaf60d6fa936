"""A structure file, whose content tells its format."""

from pathlib import Path

from biotorch_assembly.errors import prefixed
from biotorch_assembly.files.structures.atoms import Structure
from biotorch_assembly.files.structures.mmcif import is_mmcif, read_mmcif
from biotorch_assembly.files.structures.pdb import read_pdb
from biotorch_assembly.files.structures.text import read_text

MOST_MEGABYTES = 1000


def read_structure(file: Path) -> Structure:
    text = read_text(file, MOST_MEGABYTES)
    with prefixed(str(file)):
        return read_mmcif(text) if is_mmcif(text) else read_pdb(text)
