from pathlib import Path

import pytest

from biotorch_assembly.files.structures.fasta import read_query
from tests.helpers import assert_mentions, refusal
from tests.structures.building import SEQUENCE, as_pdb, helix, target_of


def query_in(content):
    Path("q.fasta").write_bytes(content)
    return read_query(Path("q.fasta"))


@pytest.mark.parametrize(
    "content",
    [
        b">q\nmkwdEFG",
        b"\xef\xbb\xbf>q\r\nMKW\r\nDEF\r\nG\r\n\r\n",
        b">q\rMKW\rDEFG\r",
        b"\n; a comment\n >prot\xe9ine\nMKW DEF\tG*\n",
        b"MKWD\nEFG\n",
        b">q\nmkw\nDEFG\n",
        b">q\nMKW DEF\nG\n*\n",
        b">P1;q\nMKWDEFG\n",
    ],
)
def test_ways_of_saving(content):
    assert query_in(content) == "MKWDEFG"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no sequence"),
        (b">q\n", "no sequence"),
        (b">same\nMKW\n>same\nDEF\n", "2 sequences"),
        (b"MKW\n>q\nDEF\n", "above"),
        (b"My protein\nMKW\n", "no '>' line"),
        (b">P1;q\nsome protein\nMKW*\n", "PIR"),
        (b">P1;q\r\nsequence:q:::::::0.00: 0.00\r\nMKW*\r\n", "PIR"),
        (b"LOCUS       Q1    3 aa    linear\nORIGIN\n        1 mkw\n//\n", "GenBank"),
        (b"ID   Q_HUMAN   Reviewed;   3 AA.\nSQ   SEQUENCE\n     MKW\n//\n", "UniProt"),
        (b"CLUSTAL W\n\nq  MKW\n", "Clustal"),
        (b"# STOCKHOLM 1.0\nq MKW\n//\n", "Stockholm"),
        (b"{\\rtf1 >q\\\nMKW}", "RTF"),
        (as_pdb(helix()).encode(), "PDB"),
        (b">q\nheat shock partner\nMKWDEFG\n", "line 2, 'heat shock partner'"),
        (b">q\nMKW\nDEFG\n\nKinase\n", "line 5, 'Kinase'"),
        (b"MY PROTEIN\nMKWDEFG\n", "line 1, 'MY PROTEIN'"),
        (b">q\nMET LYS TRP\n", "three-letter"),
        (b">q\nMet-Lys-Trp\n", "three-letter"),
        (b">q\n1 MKWDEFG 7\n", "Remove the numbers"),
        (b">q\nName: x (2024-01)\nMKW\n", "FASTA file of one-letter codes"),
        (b">q\nMK-W\n", "'-' at position 3"),
        (b">q\nMKW:DEF\n", "one chain"),
        (b">q\nMK*W\n", "'*' at position 3"),
        (">q\nMKW\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(content, cause):
    assert_mentions(refusal(query_in, content), "q.fasta", cause)


LONG = SEQUENCE * 3


@pytest.mark.parametrize("header", [">q", ">N1; neuraminidase", ">F1;design", ">P1;q\n"])
@pytest.mark.parametrize("end", ["", "*"])
@pytest.mark.parametrize(
    "lines",
    [
        [LONG, LONG, "MKW"],
        [LONG.lower(), "mkw"],
        [LONG[:10], LONG[10:20], "MKW"],
        [f"{LONG[:10]} {LONG[10:20]}", "MKW"],
        [f"mgsshhhhhh{LONG}", LONG],
        [f"mgsshhhhhh {LONG}", LONG],
        *([LONG, f"{start}ug"] for start in ("", "K", "MKW", SEQUENCE, f"{SEQUENCE} ")),
        *([LONG, f"{start} lehhhhhh"] for start in ("K", "MKW", SEQUENCE)),
        [LONG, "MKW wshpqfek"],
        [LONG, f"U{SEQUENCE} LEHHHHHH"],
    ],
)
def test_wrapped_sequences_are_neither_pir_nor_words(header, end, lines):
    content = "\n".join([header, *lines]) + end
    assert query_in(content.encode()) == "".join(lines).replace(" ", "").upper()


@pytest.mark.parametrize("title", ["some protein", "kinase", "Kinase", "HEAT SHOCK PARTNER"])
@pytest.mark.parametrize("end", ["", "*"])
def test_a_pir_title_is_no_sequence(title, end):
    assert "PIR" in refusal(query_in, f">P1;q\n{title}\n{LONG}\nMKW{end}\n".encode())


def test_a_pir_title_in_capitals_is_no_sequence():
    assert "PIR" in refusal(query_in, f">P1;q\nKINASE\n{LONG}*\n".encode())


@pytest.mark.parametrize(
    "line", ["DNA polymerase", "heat shield", "Lysozyme", f"{SEQUENCE} my design", "MKW protein"]
)
def test_words_after_full_lines_are_refused(line):
    assert_mentions(refusal(query_in, f">q\n{LONG}\n{line}\n".encode()), "line 3", "words")


def test_letters_beyond_the_twenty_are_unknown():
    target = target_of(as_pdb(helix()), "MUBX" + SEQUENCE)
    assert target.tensors()["aatype"][0, :6].tolist() == [12, 20, 20, 20, 12, 11]
    assert target.names()["residues"][:2] == ["M1", "U2"]
    assert "positions 2-4" in target.notes()[0]


def test_a_gene_is_flagged():
    assert "DNA" in target_of(as_pdb(helix()), "ATGGCC" * 5).notes()[0]


def test_the_length_limit():
    assert_mentions(refusal(target_of, as_pdb(helix()), "A" * 10_001), "q.fasta", "10000")
