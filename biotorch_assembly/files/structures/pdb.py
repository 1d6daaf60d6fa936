"""The atoms and listed sequences of a PDB file.

Only the columns that are needed are cut from the lines. gemmi's and biotite's PDB readers refuse a
file for a bad value in a column that is not needed, and neither reads a four-letter residue name.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.structures.atoms import Atom, Structure
from biotorch_assembly.files.structures.force_fields import STANDARD_NAMES
from biotorch_assembly.files.structures.monomers import STANDARD, is_amino_acid

MODEL_EDGE = re.compile(r"(?:MODEL *\d+|ENDMDL|END)(?:$|\s)")
TER = re.compile(r"TER(?:$|[\s\d])")
SEQRES = re.compile(r"\nSEQRES.{4}(..).{7}(.{1,51})")
# An atom's line that ends before the residue's name, or that names an amino acid.
MAY_BE_PROTEIN = re.compile(
    rf"(?=(?:ATOM|HETATM)\s*\d)(?:.{{,19}}$|.*(?:MSE|{'|'.join([*STANDARD, *STANDARD_NAMES])}))"
)
# Columns 31 to 54 hold three numbers, each ending with its field.
IN_COLUMNS = re.compile(r".{30}(?:(?=.{7}\d)(?= *[-+]?\d*\.)[-+ \d.]{8}){3}")
# The residue's number ends in column 26, so the line tells whose atom it is.
NUMBER_IN_COLUMNS = re.compile(r"(?:ATOM  |HETATM).{16}[- \w*]{3}[\w*].?(?: {3}| *$)")
# PQR parts its fields with spaces, and a number that overflows pushes the later ones along.
SPACED = re.compile(
    r"(?P<record>ATOM|HETATM)\s*\S+\s+(?P<name>\S{1,4})\s+(?P<residue>\w{1,4})\s+"
    r"(?:(?P<chain>\w\w?(?=\s)|[A-Za-z])\s*)?(?P<number>-?\d+)(?P<code>[A-Z]?)\s+"
    r"(?P<x>-?\d+\.\d+)(?:\s+|(?=-))(?P<y>-?\d+\.\d+)(?:\s+|(?=-))(?P<z>-?\d+\.\d+)"
)

# The line's number, how many TER lines precede it, its text, and its fields if not in columns.
Line = tuple[int, int, str, re.Match[str] | None]


def read_pdb(text: str) -> Structure:
    lines, models = _first_model(text)
    if not lines:
        raise AssemblyError("It holds no atoms. A template is an mmCIF or PDB file.")
    chains: dict[str, list[Line]] = defaultdict(list)
    for chain, run in _by_chain_id(lines):
        chains[chain] += run
    listed: dict[str, list[str]] = defaultdict(list)
    for chain, names in SEQRES.findall("\n" + text):
        listed[chain.strip()] += names.split()
    sequences = {
        chain: {str(number): name for number, name in enumerate(names, 1)}
        for chain, names in listed.items()
    }
    return Structure(
        list(chains),
        lambda chain: list(map(partial(_atom, chain), chains[chain])),
        sequences,
        models,
    )


def _first_model(text: str) -> tuple[list[Line], int]:
    """Its atoms' lines, and the number of models."""
    lines: list[Line] = []
    models, is_in_model, terminators = 0, False, 0
    for number, line in enumerate(text.split("\n"), 1):
        line = line.lstrip()
        if not line.startswith(("ATOM", "HETATM")):
            terminators += bool(TER.match(line))
            is_in_model = is_in_model and not MODEL_EDGE.match(line)
            continue
        fields = None
        if not IN_COLUMNS.match(line):
            fields = _spaced_fields(line)
            if not fields and not NUMBER_IN_COLUMNS.match(line):
                if MAY_BE_PROTEIN.match(line) and models + (not is_in_model) == 1:
                    raise AssemblyError(
                        f"Line {number} does not hold an atom's names, number and coordinates, "
                        f"in PDB's columns or parted by spaces: {line[:80]!r}."
                    )
                continue
        models, is_in_model = models + (not is_in_model), True
        if models == 1:
            lines.append((number, terminators, line, fields))
    return lines, models


def _spaced_fields(line: str) -> re.Match[str] | None:
    """Unequal decimals mean that a coordinate is cut short or another field took its place."""
    fields = SPACED.match(line)
    decimals = {len(fields[axis].partition(".")[2]) for axis in "xyz"} if fields else set()
    return fields if len(decimals) == 1 else None


def _by_chain_id(lines: list[Line]) -> Iterator[tuple[str, list[Line]]]:
    """Column 21 ends a four-letter residue name or starts a two-letter chain id."""

    def columns(line: Line) -> str:
        *_, text, fields = line
        return f"{fields['chain'] or '':>2}" if fields else text[20:22]

    runs = [(pair, list(run)) for pair, run in groupby(lines, columns)]
    two_letter_ids = {pair for pair, run in runs if pair[0] != " " and _spans_a_chain(run)}
    for pair, run in runs:
        yield (pair if pair in two_letter_ids else pair[1]).strip(), run


def _spans_a_chain(run: list[Line]) -> bool:
    """Whether these lines' column 21 is common to residues whose names are whole without it."""
    if any(fields for *_, fields in run):
        return True
    residues = {(text[17:21], text[22:27]) for _, _, text, _ in run}
    names = [name[:3] for name, _ in residues if name not in STANDARD_NAMES]
    is_whole = (is_amino_acid(name) or name.startswith(" ") or name == "HOH" for name in names)
    return len(names) > 1 and any(is_whole)


def _atom(chain: str, line: Line) -> Atom:
    line_number, terminators, text, fields = line
    if fields:
        name, residue, number, code = fields.group("name", "residue", "number", "code")
        x, y, z, rest = *fields.group("x", "y", "z"), text[fields.end() :]
        location = ""
        if residue[1:] in STANDARD and residue not in STANDARD_NAMES:
            location, residue = residue[0], residue[1:]
    else:
        name, location = text[12:16].strip(), text[16].strip()
        residue = text[17 : 20 if text[20:22].strip() == chain else 21].strip()
        # A fifth digit of the number takes the insertion code's column.
        end = 27 if text[26:27].isdigit() else 26
        number, code = text[22:end].strip(), text[end:27].strip()
        # A line that ends within z has only some of its digits.
        x, y, z, rest = text[30:38], text[38:46], text[46:54] if text[53:] else "", text[54:]
    return Atom(
        residue_name=residue,
        number=number,
        insertion=code,
        listed_number="",
        section=terminators,
        segment=rest[18:22].strip(),
        entity=chain,
        record=text[:6],
        name=name,
        location=location,
        occupancy=rest[:6],
        x=x,
        y=y,
        z=z,
        source=f"line {line_number}",
    )
