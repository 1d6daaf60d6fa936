"""The query's sequence."""

import io
import re
from pathlib import Path

from biotite.sequence.io.fasta import FastaFile

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.structures.monomers import STANDARD
from biotorch_assembly.files.structures.text import read_text

MOST_MEGABYTES = 10
# Each applies only if the sequence has nothing else but letters.
ADVICE = {
    "-.": "Remove the gaps of an alignment.",
    ":/": "The query is one chain: keep one.",
    "0123456789": "Remove the numbers.",
}
OTHER_FORMATS = {
    "PIR": r">(?:P1|F1|D[LC]|R[LC]|N[13]|XX);.*\n.*\n\s*[^\s>]",
    "GenBank": r"LOCUS +\S+ +\d+ (?:aa|bp)",
    "UniProt or EMBL text": r"ID   \S+.*;",
    "Clustal": r"CLUSTAL\b",
    "Stockholm": r"# STOCKHOLM",
    "RTF": r"\{\\rtf",
    "PDB": r"(?:HEADER|REMARK|CRYST1|MODEL|ATOM) .*\d",
    "mmCIF": r"data_",
}
THREE_LETTER_CODES = re.compile(f"(?:(?:{'|'.join(STANDARD)})-?){{3,}}", re.IGNORECASE)


def read_query(file: Path) -> str:
    """The letters of the file's one record, in upper case."""
    text = read_text(file, MOST_MEGABYTES)
    for name, start in OTHER_FORMATS.items():
        if re.match(start, text.lstrip()):
            raise AssemblyError(
                f"{file} starts as a file in {name} format does, and the query must be FASTA. "
                "Write '>name', and only the letters below it."
            )
    # biotite would skip whatever precedes the first header, such as a bare sequence.
    (_, bare), *records = FastaFile.read_iter(io.StringIO(">\n" + text))
    if bare and records:
        raise AssemblyError(f"{file} has text above its '>' line, {bare[:20]!r}. Remove it.")
    if len(records) > 1:
        headers = listing((repr(header[:30]) for header, _ in records), most=3)
        raise AssemblyError(f"{file} holds {len(records)} sequences: {headers}. Keep one.")
    sequence = "".join((records[0][1] if records else bare).split()).removesuffix("*")
    if not sequence:
        raise AssemblyError(f"{file} holds no sequence. Write '>name', and the letters below it.")
    _require_one_letter_codes(file, sequence)
    if not records and not (sequence.isupper() or sequence.islower()):
        raise AssemblyError(f"{file} has no '>' line, and mixes cases like a title. Add '>name'.")
    _require_no_words(file, text)
    return sequence.upper()


def _require_one_letter_codes(file: Path, sequence: str) -> None:
    if THREE_LETTER_CODES.fullmatch(sequence):
        raise AssemblyError(f"{file} holds three-letter codes. Write one letter for each residue.")
    if wrong := re.search("[^A-Za-z]", sequence):
        others = set(re.sub("[A-Za-z]", "", sequence))
        advice = next(
            (advice for signs, advice in ADVICE.items() if others <= set(signs)),
            "The query is a FASTA file of one-letter codes.",
        )
        raise AssemblyError(
            f"{file}: {wrong[0]!r} at position {wrong.start() + 1} is no amino acid. {advice}"
        )


def _require_no_words(file: Path, text: str) -> None:
    """Any word spells residues, so a description shows only by differing from the other lines."""
    lines = {
        number: line
        for number, line in enumerate(map(str.strip, text.split("\n")), 1)
        if line and line[0] not in ">;*"
    }
    spaced = [number for number, line in lines.items() if len(line.split()) > 1]
    lower = [number for number, line in lines.items() if not line.isupper()]
    for number in {*spaced[:1], *lower[:1]} if len(lines) > 1 else ():
        line = lines[number]
        is_in_tens = all(len(block) == 10 for block in line.split()[:-1])
        signs = [
            spaced == [number] and not is_in_tens,
            lower == [number],
            lower == [number] and line.istitle(),
            bool(re.search("[BJOUZ]", line, re.IGNORECASE)),
        ]
        if sum(signs) > 1:
            raise AssemblyError(
                f"{file}: line {number}, {line[:40]!r}, reads like words. Move it to the '>' line, "
                "or, if it is sequence, write it in capitals without spaces."
            )
