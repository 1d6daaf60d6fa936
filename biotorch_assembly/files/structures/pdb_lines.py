"""Whether an atom's line is in PDB's columns, is parted by spaces, or cannot be read."""

import re

from biotorch_assembly.files.structures.force_fields import KNOWN_NAMES
from biotorch_assembly.files.structures.monomers import STANDARD, is_amino_acid

# Columns 1 to 30 hold each field in one piece, and no field reaches into its neighbour.
NAMES_IN_COLUMNS = re.compile(
    r"""
    (?!.{10}\ [A-Za-z]).{12}      # The atom's name does not start early.
    (?=\ *\S*\ *(?<=^.{16})).{4}
    (?!\S..\ |.\ ..\S\ )          # The residue's name starts neither early nor late.
    .(?=\ *\S+\ *(?<=^.{20})).{4}
    (?:.\ *-?\d+(?<=^.{27})                 # A number may take the insertion code's column,
      |.\ *[-\w*]*(?<=^.{26})\D             # end in column 26,
      |[^-\d]\ *[-\w*]+\ +(?<=^.{26})\D     # or end early, if its start is not in column 22.
    )\ {3}
    """,
    re.VERBOSE,
)
# An amino acid's name in columns 20 to 22. Only the atom tells ALA from adenine in chain LA.
LATE_NAME = re.compile(rf".{{12}}(?! *(?:O?P|[CNOH]\d|HO\d)).{{5}}  (?:{'|'.join(STANDARD)})")
# Columns 31 to 54 hold three numbers, each ending with its field.
COORDINATES_IN_COLUMNS = re.compile(r".{30}(?:(?=.{7}\d)(?= *[-+]?\d*\.)[-+ \d.]{8}){3}")
# The end of x's, y's or z's columns lies between two digits.
CUT_NUMBER = re.compile(r".{37}(?:.{8}){0,2}[\d.]{2}")
# The residue's number ends in column 26, so the line is an atom's even without coordinates.
NUMBERED = re.compile(r"(?:ATOM  |HETATM).{19}[\w*]")
# PQR parts its fields with spaces, and a number that overflows pushes the later ones along.
SPACED = re.compile(
    r"(?P<record>ATOM|HETATM)\s*\S+\s+(?P<name>\S{1,4})\s+(?P<residue>\w[-+\w]{0,3})\s+"
    r"(?:(?P<chain>\w\w?(?=\s)|[A-Za-z])\s*)?(?P<number>-?\d+)(?P<code>[A-Z]?)\s+"
    r"(?P<x>-?\d+\.\d+)(?:\s+|(?=-))(?P<y>-?\d+\.\d+)(?:\s+|(?=-))(?P<z>-?\d+\.\d+)"
)
SERIAL = re.compile(r"(?:ATOM|HETATM)\s*\d")
PROTEIN_NAME = re.compile("|".join(map(re.escape, ["MSE", *sorted(KNOWN_NAMES - {"TER"})])))


def layout_of(line: str) -> re.Match[str] | bool:
    """Its fields if they are parted by spaces, or else whether its names are in PDB's columns."""
    names_fit = bool(NAMES_IN_COLUMNS.match(line.ljust(30))) and not LATE_NAME.match(line)
    fits = names_fit and bool(COORDINATES_IN_COLUMNS.match(line))
    # A digit in column 55 starts a wide occupancy or ends a wide z.
    if fits and not line[54:55].isdigit():
        return True
    return _spaced_fields(line) or fits or (names_fit and bool(NUMBERED.match(line)))


def may_be_protein(line: str) -> bool:
    """Whether it is an atom's line that ends before the residue's name or names an amino acid."""
    if not (SERIAL.match(line) or COORDINATES_IN_COLUMNS.match(line)):
        return False
    words = (word[-3:] for word in line[12:].split()[:3] if not word.isdigit())
    return len(line) < 20 or bool(PROTEIN_NAME.search(line)) or any(map(is_amino_acid, words))


def coordinates_in_columns(line: str) -> tuple[str, str, str]:
    if CUT_NUMBER.match(line) and not COORDINATES_IN_COLUMNS.match(line):
        # The pieces might pass for numbers, so the text stays whole, and is reported if needed.
        return line[30:56], "", ""
    # A line that ends within z has only some of its digits.
    return line[30:38], line[38:46], line[46:54] if line[53:] else ""


def _spaced_fields(line: str) -> re.Match[str] | None:
    """Unequal decimals, or a residue's name as the atom's, mean that a field is cut or missing."""
    fields = SPACED.match(line)
    if not fields or fields["name"] in STANDARD:
        return None
    return fields if len({len(fields[axis].partition(".")[2]) for axis in "xyz"}) == 1 else None
