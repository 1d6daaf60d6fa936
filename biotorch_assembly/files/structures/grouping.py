"""Atoms grouped into residues, under the PDB's names."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from gemmi.cif import as_number

from biotorch_assembly.files.structures.atoms import Atom
from biotorch_assembly.files.structures.force_fields import ATOM_ALIASES, PATCHES, STANDARD_NAMES
from biotorch_assembly.files.structures.monomers import STANDARD, atom_names_of, is_amino_acid
from biotorch_assembly.files.structures.residues import Point, Residue
from biotorch_assembly.ops.residues import ATOM_NAMES

# In Å. The same backbone atom of the next residue is further away than this.
WIDEST_UNLABELLED_ALTERNATIVE = 2.0
USED_ATOMS = {*ATOM_NAMES, "SE"}
# In Å. Beyond it lies no molecule, and soon the end of float32.
LARGEST_COORDINATE = 1e9


def residues_of(atoms: Iterable[Atom]) -> list[Residue]:
    """In the file's order. Of several locations or amino acids, the most occupied counts."""
    sites: list[list[Atom]] = []
    latest: dict[tuple[str, ...], list[Atom]] = {}
    previous: list[Atom] | None = None
    for run in _runs(_without_patches(atoms)):
        first = run[0]
        key = first.number, first.insertion, first.listed_number, first.segment
        site = latest.get(key)
        # Numbers may start again, and the atoms of one residue need not be listed together.
        if site and _continues(site, run, is_adjacent=site is previous):
            site += run
        else:
            sites.append(site := run)
            latest[key] = site
        previous = site
    return [_residue(site) for site in sites]


def _without_patches(atoms: Iterable[Atom]) -> Iterator[Atom]:
    """An atom that is named after a patch belongs to the residue with its number."""
    for _, group in groupby(atoms, lambda a: (a.number, a.insertion, a.listed_number, a.section)):
        site = list(group)
        names = {atom.residue_name for atom in site}
        patches = names & PATCHES.keys()
        # Some patches, such as ASPP, also name whole residues.
        hosts = names - patches or {PATCHES[name] for name in patches} - {""}
        if len(names) > 1 and len(hosts) == 1:
            host = hosts.pop()
            own = {p for p in patches if PATCHES[p] in ("", STANDARD_NAMES.get(host, host))}
            site = [a._replace(residue_name=host) if a.residue_name in own else a for a in site]
        yield from site


def _runs(atoms: Iterable[Atom]) -> Iterator[list[Atom]]:
    """Consecutive atoms of one residue. Neighbours may share a name and an overflowed number."""
    for _, (first, *rest) in groupby(
        atoms, lambda a: (a.residue_name, a.number, a.insertion, a.listed_number, a.section)
    ):
        run = [first]
        for atom in rest:
            if atom.name == first.name and not atom.location and _is_another(atom, run[0]):
                yield run
                run = []
            run.append(atom)
        yield run


def _is_another(atom: Atom, namesake: Atom) -> bool:
    distance = math.dist(_point(atom), _point(namesake))
    return not namesake.location and distance > WIDEST_UNLABELLED_ALTERNATIVE


def _continues(site: list[Atom], run: list[Atom], is_adjacent: bool) -> bool:
    """Whether the run adds atoms or an alternative to the earlier atoms with its number."""
    if all(atom.residue_name != run[0].residue_name for atom in site):
        if not all(any(atom.location for atom in atoms) for atoms in (site, run)):
            return False
        if is_adjacent and site[0].section == run[0].section:
            return True
    # An atom without a label clashes with the first location of another residue's.
    taken = {(atom.name, atom.location or "A") for atom in site}
    return not any((atom.name, atom.location or "A") in taken for atom in run)


def _residue(site: list[Atom]) -> Residue:
    rivals: dict[str, dict[str, Atom]] = {}
    for atom in site:
        chosen = rivals.setdefault(atom.residue_name, {})
        if atom.name not in chosen or _occupancy(atom) > _occupancy(chosen[atom.name]):
            chosen[atom.name] = atom
    atoms, *others = rivals.values()
    if others:
        atoms = max(rivals.values(), key=lambda rival: min(map(_occupancy, rival.values())))
    first = next(iter(atoms.values()))
    name = _standard_name(first, set(atoms))
    if aliases := ATOM_ALIASES.get(name):
        atoms = _renamed(atoms, aliases)
    points = {atom_name: _point(atom) for atom_name, atom in atoms.items()}
    return Residue(
        name,
        written_name=first.residue_name,
        number=_number(first.number),
        insertion=first.insertion,
        listed_number=first.listed_number,
        section=first.section,
        segment=first.segment if all(atom.segment == first.segment for atom in site) else "",
        entity=first.entity,
        hetero=first.record == "HETATM",
        has_alternatives=any(atom.location for atom in site),
        atoms=points,
        faults=[
            f"The coordinates in {atom.source} are not three finite numbers: "
            f"{atom.x.strip()!r}, {atom.y.strip()!r}, {atom.z.strip()!r}."
            for atom_name, atom in atoms.items()
            if atom_name in USED_ATOMS and not math.hypot(*points[atom_name]) < LARGEST_COORDINATE
        ],
    )


def _standard_name(first: Atom, atom_names: set[str]) -> str:
    name = first.residue_name.upper()
    if name in STANDARD or "CA" not in atom_names:
        return name
    if name not in STANDARD_NAMES:
        # PDB's own three columns name the amino acid, and a fourth letter names a variant.
        return name[:3] if len(name) == 4 and is_amino_acid(name[:3]) else name
    standard = STANDARD_NAMES[name]
    if first.record != "HETATM":
        return standard
    # In the PDB's dictionary many of these names are other compounds, with other atoms.
    heavy = {atom for atom in atom_names if not atom.lstrip("0123456789").startswith("H")}
    own = atom_names_of(standard) | ATOM_ALIASES[standard].keys()
    return standard if "CB" in heavy and heavy <= own else name


def _renamed(atoms: dict[str, Atom], aliases: dict[str, str]) -> dict[str, Atom]:
    renamed = {name: atom for name, atom in atoms.items() if name not in aliases}
    for name in filter(aliases.__contains__, atoms):
        # Beside an O, either name of a terminal oxygen means the other one.
        standard = "OXT" if aliases[name] == "O" and "O" in atoms else aliases[name]
        renamed.setdefault(standard, atoms[name])
    return renamed


def _point(atom: Atom) -> Point:
    """NaN where the text is not a number."""
    return as_number(atom.x.strip()), as_number(atom.y.strip()), as_number(atom.z.strip())


def _occupancy(atom: Atom) -> float:
    occupancy = as_number(atom.occupancy.strip())
    return 1.0 if math.isnan(occupancy) else occupancy


def _number(text: str) -> int:
    """0 if it cannot be read, such as `****`. Numbers only tell how many residues a gap skips."""
    if re.fullmatch("[A-Z][A-Z0-9]{3}|[a-z][a-z0-9]{3}", text):
        # Hybrid-36: A000 follows 9999, and a000 follows ZZZZ.
        return int(text, 36) - int("A000", 36) + 10_000 + (26 * 36**3 if text.islower() else 0)
    digits = re.match(r"-?\d{1,9}", text)
    return int(digits[0]) if digits else 0
