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
from biotorch_assembly.files.structures.atoms import Atom, Skipped, Structure
from biotorch_assembly.files.structures.force_fields import KNOWN_NAMES, PATCHES, STANDARD_NAMES
from biotorch_assembly.files.structures.monomers import STANDARD, is_amino_acid
from biotorch_assembly.files.structures.pdb_lines import (
    coordinates_in_columns,
    layout_of,
    may_be_protein,
)

MODEL_EDGE = re.compile(r"(?:MODEL *\d+|ENDMDL|END)(?:$|\s)")
MODEL = re.compile(r"\s*MODEL *\d")
TER = re.compile(r"TER(?:$|[\s\d])")
SEQRES = re.compile(r"\nSEQRES.{4}(..).{7}(.{1,51})")
EARLY_NAMES = {*KNOWN_NAMES, "TP3M"}

# The line's number, how many TER lines precede it, its text, and its fields if not in columns.
Line = tuple[int, int, str, re.Match[str] | None]


def read_pdb(text: str) -> Structure:
    rows = text.split("\n")
    lines, skipped, end = _first_model(rows)
    if not lines:
        raise AssemblyError(
            "It holds no atoms that can be read. A template is an mmCIF, PDB or PQR file."
        )
    chains: dict[str, list[Line]] = defaultdict(list)
    for chain, run in _by_chain_id(lines):
        chains[chain] += run
    listed: dict[str, list[str]] = defaultdict(list)
    # A file that was appended to this one lists its own sequences.
    for chain, names in SEQRES.findall("\n".join(["", *rows[:end]])):
        listed[chain.strip()] += names.split()
    sequences = {
        chain: {str(number): name for number, name in enumerate(names, 1)}
        for chain, names in listed.items()
    }
    return Structure(
        list(chains),
        lambda chain: list(map(partial(_atom, chain), chains[chain])),
        sequences,
        skipped,
    )


def _first_model(rows: list[str]) -> tuple[list[Line], Skipped | None, int]:
    """Its atoms' lines, what follows it, and the number of its last line."""
    lines: list[Line] = []
    models, is_in_model, terminators, end = 0, False, 0, len(rows)
    for number, line in enumerate(map(str.lstrip, rows), 1):
        if not line.startswith(("ATOM", "HETATM")):
            terminators += bool(TER.match(line))
            if is_in_model and MODEL_EDGE.match(line):
                is_in_model, end = False, min(end, number)
            continue
        if not (layout := layout_of(line)):
            if not may_be_protein(line):
                continue
            if models + (not is_in_model) == 1:
                raise AssemblyError(
                    f"Line {number} does not hold an atom's names, number and coordinates, "
                    f"in PDB's columns or parted by spaces: {line[:80]!r}."
                )
        models, is_in_model = models + (not is_in_model), True
        if models == 1:
            lines.append((number, terminators, line, None if isinstance(layout, bool) else layout))
    if models < 2:
        return lines, None, len(rows)
    edge = f"line {end} ({' '.join(rows[end - 1].split()[:2])})"
    has_models = any(MODEL.match(row) for row in rows[end - 1 :])
    dropped = f"later models ({models - 1})" if has_models else f"all atoms after {edge}"
    return lines, Skipped(f"before {edge}", dropped), end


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
    names = [name[:3] for name, _ in residues if name.strip() not in KNOWN_NAMES]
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
        # PDB2PQR starts a four-letter name in the column of the alternate location.
        early, is_whole = location + residue, residue in STANDARD or residue in STANDARD_NAMES
        if early in PATCHES or (early in EARLY_NAMES and not is_whole):
            location, residue = "", early
        # A fifth digit of the number takes the insertion code's column.
        end = 27 if text[26:27].isdigit() else 26
        number, code = text[22:end].strip(), text[end:27].strip()
        (x, y, z), rest = coordinates_in_columns(text), text[54:]
    return Atom(
        residue_name=residue,
        number=number,
        insertion=code,
        listed_number="",
        section=terminators,
        # In PQR the radius may reach these columns.
        segment="" if re.match(r"[\d.]{2}", rest[17:]) else rest[18:22].strip(),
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
