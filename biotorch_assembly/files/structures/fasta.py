"""The query's sequence."""

import io
import re
from pathlib import Path

from biotite.sequence.io.fasta import FastaFile

from biotorch_assembly.errors import AssemblyError, listing
from biotorch_assembly.files.structures.text import read_text

MOST_MEGABYTES = 10
ADVICE = {
    **dict.fromkeys("-.", "Remove the gaps of an alignment."),
    **dict.fromkeys(":/", "The query is one chain: keep one."),
}


def read_query(file: Path) -> str:
    """The letters of the file's one record, in upper case."""
    # biotite would skip whatever precedes the first header, such as a bare sequence.
    text = io.StringIO(">\n" + read_text(file, MOST_MEGABYTES))
    (_, bare), *records = FastaFile.read_iter(text)
    if bare and records:
        raise AssemblyError(f"{file} has text above its '>' line, {bare[:20]!r}. Remove it.")
    if len(records) > 1:
        headers = listing((repr(header[:30]) for header, _ in records), most=3)
        raise AssemblyError(f"{file} holds {len(records)} sequences: {headers}. Keep one.")
    sequence = "".join((records[0][1] if records else bare).split()).removesuffix("*")
    if not sequence:
        raise AssemblyError(f"{file} holds no sequence. Write '>name', and the letters below it.")
    if wrong := re.search("[^A-Za-z]", sequence):
        advice = ADVICE.get(wrong[0], "The query is a FASTA file of one-letter codes.")
        raise AssemblyError(
            f"{file}: {wrong[0]!r} at position {wrong.start() + 1} is no amino acid. {advice}"
        )
    if not records and not (sequence.isupper() or sequence.islower()):
        raise AssemblyError(f"{file} has no '>' line, and mixes cases like a title. Add '>name'.")
    return sequence.upper()
