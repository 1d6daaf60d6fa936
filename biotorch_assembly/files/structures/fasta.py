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
    "GenBank": r"LOCUS +\S+ +\d+ (?:aa|bp)",
    "UniProt or EMBL text": r"ID   \S+.*;",
    "Clustal": r"CLUSTAL\b",
    "Stockholm": r"# STOCKHOLM",
    "RTF": r"\{\\rtf",
    "PDB": r"(?:HEADER|REMARK|CRYST1|MODEL|ATOM) .*\d",
    "mmCIF": r"data_",
}
PIR = re.compile(r">(?:P1|F1|D[LC]|R[LC]|N[13]|XX);.*\n(?P<title>.*)\n\s*(?P<rest>[^\s>][^>]*)")
# No word has so many letters in a row without a B, J, O or Z.
LONGER_THAN_WORDS = re.compile("(?:[AC-IK-NP-Y]{10} ?){2}", re.IGNORECASE)
THREE_LETTER_CODES = re.compile(f"(?:(?:{'|'.join(STANDARD)})-?){{3,}}", re.IGNORECASE)


def read_query(file: Path) -> str:
    """The letters of the file's one record, in upper case."""
    text = read_text(file, MOST_MEGABYTES)
    if name := _other_format(text.lstrip()):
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


def _other_format(text: str) -> str | None:
    if (pir := PIR.match(text)) and _is_title(pir["title"].strip(), pir["rest"].strip()):
        return "PIR"
    return next((name for name, start in OTHER_FORMATS.items() if re.match(start, text)), None)


def _is_title(line: str, rest: str) -> bool:
    """A FASTA header may start as PIR's does, so it takes a title below it to tell them apart."""
    if not line or line[0] in ";>":
        return False
    following, has_pirs_end = rest.split("\n")[0].strip().removesuffix("*"), rest.endswith("*")
    if not "".join(line.split()).isalpha():
        return has_pirs_end
    if not _is_in_tens(line):
        return has_pirs_end or not LONGER_THAN_WORDS.search(line)
    if LONGER_THAN_WORDS.search(line) or len(line) >= max(len(following), 40):
        return False
    is_alike = (line.isupper(), line.islower()) == (following.isupper(), following.islower())
    is_full = len(line) == len(following) or (len(line) > len(following) and len(line) % 10 == 0)
    return not is_alike or (has_pirs_end and not is_full)


def _is_in_tens(line: str) -> bool:
    return all(len(block) == 10 for block in line.split()[:-1])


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
        if _is_tagged_sequence(
            line.rstrip("*"), [above for n, above in lines.items() if n < number]
        ):
            continue
        signs = [
            spaced == [number] and not _is_in_tens(line),
            lower == [number],
            lower == [number] and line.istitle(),
            bool(re.search("[BJOUZ]", line, re.IGNORECASE)),
        ]
        if sum(signs) > 1:
            raise AssemblyError(
                f"{file}: line {number}, {line[:40]!r}, reads like words. Move it to the '>' line, "
                "or, if it is sequence, write it in capitals without spaces."
            )


def _is_tagged_sequence(line: str, above: list[str]) -> bool:
    """People set off a tag or a rare residue by lower case, by a space, or by both."""
    if len(line.split()) > 1 and re.search(r"[BJOZbjoz]|[a-z]\s+[A-Z]?[a-z]", line):
        return False
    widths = {len("".join(full.split())) for full in above}
    continues_wrapping = len(widths) == 1 and (len(above) > 1 or min(widths) % 10 == 0)
    if continues_wrapping and (len(line) <= 3 or (line[:2].isupper() and not line.isupper())):
        return True
    # Nor has a word one letter three times in a row, or four capitals next to lower case.
    return bool(
        LONGER_THAN_WORDS.search(line)
        or re.search(r"([a-z])\1\1|[A-Z]{4}[a-z]|[a-z][A-Z]{4}", line)
    )
