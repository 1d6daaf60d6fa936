"""The atoms and listed sequences of an mmCIF file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import mode
from typing import Any

from gemmi import cif

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.structures.atoms import Atom, Skipped, Structure

# What starts a block, a loop or an item. A text field is matched so that its lines are skipped.
KEYWORD = re.compile(
    r"\n(?:;(?s:.*?)\n;|[ \t]*(?:"
    r"(?P<block>data_)|(?P<loop>loop_\s+(?:#.*\s+)*)?_(?P<category>\w+)|END[ \t]*$))",
    re.IGNORECASE | re.MULTILINE,
)
VALUE = re.compile(r"""(['"]).*?\1(?!\S)|\S+""")


class Category:
    """A table of which any column may be missing."""

    def __init__(self, block: dict[str, str], name: str) -> None:
        try:
            self._block = cif.read_string(f"data_x{block.get(name, '')}\n", check_level=0)[0]
        except ValueError as error:
            cause = re.sub(
                r"^string:(\d+)\S*", lambda at: f"from line {int(at[1]) - 1}:", str(error)
            )
            message = f"Its {name} table is not valid CIF ({cause}). {_odd_row(block[name])}"
            raise AssemblyError(message.strip()) from None
        self._name = name

    def column(self, tag: str) -> cif.Column:
        return self._block.find_values(f"_{self._name}.{tag}")

    def values(self, rows: Sequence[int], *tags: str) -> list[str]:
        """For each row, the value under the first of the tags that has one, or else ''."""
        values = [""] * len(rows)
        for column in filter(None, map(self.column, tags)):
            values = [value or column.str(row) for row, value in zip(rows, values, strict=True)]
        return values


def is_mmcif(text: str) -> bool:
    return bool(re.search(r"\n[ \t]*(?:loop_[ \t]+)?_atom_site\.", text, re.IGNORECASE))


def read_mmcif(text: str) -> Structure:
    blocks = [block for block in _blocks(text) if "atom_site" in block]
    if not blocks:
        raise AssemblyError("Its atom_site table lies inside a text field, between two ';' lines.")
    site = Category(blocks[0], "atom_site")
    for tags in ("Cartn_x",), ("Cartn_y",), ("Cartn_z",), _either("atom_id"), _either("comp_id"):
        if all(site.column(tag).tag is None for tag in tags):
            raise AssemblyError(f"Its atom_site table has no {' or '.join(tags)} column.")
    rows = range(len(site.column("Cartn_x")))
    if not rows:
        raise AssemblyError("Its atom_site table holds no atoms.")
    models = site.values(rows, "pdbx_PDB_model_num")
    first_model = [row for row in rows if models[row] == models[0]]
    # An empty value is a blank id here: label_asym_id may change within the author's chain.
    chain_tag = "auth_asym_id" if site.column("auth_asym_id") else "label_asym_id"
    chains: dict[str, list[int]] = defaultdict(list)
    for row, chain in zip(first_model, site.values(first_model, chain_tag), strict=True):
        chains[chain].append(row)
    return Structure(
        list(chains),
        lambda chain: _atoms(site, chains[chain]),
        _sequences(Category(blocks[0], "entity_poly_seq")),
        _skipped(len(set(models)) - 1, len(blocks) - 1),
        has_other_ids=chain_tag == "auth_asym_id" and bool(site.column("label_asym_id")),
    )


def _skipped(models: int, blocks: int) -> Skipped | None:
    later = {kind: count for kind, count in (("model", models), ("data block", blocks)) if count}
    dropped = "; ".join(f"later {kind}s ({count})" for kind, count in later.items())
    return Skipped(f"in its first {next(iter(later))}", dropped) if later else None


def _blocks(text: str) -> list[dict[str, str]]:
    """The text of the two categories that are needed, in each data block, on its own lines.

    gemmi refuses a whole file for one slip in any category, such as a title without quotes.
    """
    # gemmi takes characters beyond ASCII only in quotes, and none that is needed has them.
    text = "\n" + text.encode("ascii", errors="replace").decode()
    starts: list[tuple[int, str]] = []
    for keyword in KEYWORD.finditer(text):
        name = "data_" if keyword["block"] else (keyword["category"] or "").lower()
        is_new = keyword["loop"] or not starts or name != starts[-1][1]
        if is_new and not keyword[0].startswith("\n;"):
            starts.append((keyword.start(), name))
    blocks: list[dict[str, str]] = [{}]
    line = counted = 0
    for (start, name), (end, _) in zip(starts, [*starts[1:], (len(text), "")], strict=False):
        if name == "data_":
            blocks.append({})
        elif name in ("atom_site", "entity_poly_seq") and name not in blocks[-1]:
            line, counted = line + text.count("\n", counted, start), start
            # Only the first block with atoms is parsed, so only its line numbers matter.
            is_parsed = not any("atom_site" in block for block in blocks[:-1])
            blocks[-1][name] = "\n" * line + text[start:end] if is_parsed else ""
    return blocks


def _odd_row(table: str) -> str:
    """A sentence on the first line whose number of values is rare, as gemmi names no row."""
    counts = {
        number: len(VALUE.findall(line))
        for number, line in enumerate(table.split("\n"))
        if line.strip() and not line.lstrip().lower().startswith(("_", "#", "loop_"))
    }
    usual = mode(counts.values()) if counts else 0
    odd = (
        f"Line {n} has {k} values, and most have {usual}." for n, k in counts.items() if k != usual
    )
    return next(odd, "")


def _either(field: str) -> tuple[str, str]:
    return f"auth_{field}", f"label_{field}"


def _atoms(site: Category, rows: Sequence[int]) -> list[Atom]:
    fields: dict[str, Sequence[Any]] = {
        "residue_name": site.values(rows, *_either("comp_id")),
        "number": site.values(rows, *_either("seq_id")),
        "insertion": site.values(rows, "pdbx_PDB_ins_code"),
        "listed_number": site.values(rows, "label_seq_id"),
        "section": site.values(rows, "label_asym_id"),
        "segment": [""] * len(rows),
        "entity": [entity or None for entity in site.values(rows, "label_entity_id")],
        "record": site.values(rows, "group_PDB"),
        "name": site.values(rows, *_either("atom_id")),
        "location": site.values(rows, "label_alt_id"),
        "occupancy": site.values(rows, "occupancy"),
        **{axis: site.values(rows, f"Cartn_{axis}") for axis in "xyz"},
        "source": [f"row {row + 1} of atom_site" for row in rows],
    }
    return list(map(Atom, *(fields[name] for name in Atom._fields), strict=True))


def _sequences(table: Category) -> dict[str, dict[str, str]]:
    """Of several residues at one number, the first counts."""
    rows = range(len(table.column("mon_id")))
    columns = (table.values(rows, tag) for tag in ("entity_id", "num", "mon_id"))
    entities: dict[str, dict[str, str]] = defaultdict(dict)
    for entity, number, name in zip(*columns, strict=True):
        entities[entity].setdefault(number or str(len(entities[entity]) + 1), name)
    return dict(entities)
