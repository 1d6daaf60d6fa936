"""mmCIF and PDB files, read into one form."""

import io
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from biotite import DeserializationError, InvalidFileError
from biotite.structure import AtomArray
from biotite.structure.io import pdb, pdbx

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.structures.monomers import FORCE_FIELD_NAMES
from biotorch_assembly.files.structures.text import read_text

MOST_MEGABYTES = 1000
NO_POSITION = -1

PDB_ATOM = re.compile(r"^(?:ATOM +\d|ATOM  \w{5} |HETATM).*", re.MULTILINE)
PDB_MODEL_EDGE = re.compile(r"^(?:MODEL +\d+|ENDMDL|END) *(?:$| )", re.MULTILINE)
PDB_SEQUENCE = re.compile(r"^SEQRES.{5}(.).{7}(.{1,51})", re.MULTILINE)
PDB_COORDINATES_END = 54


@dataclass(frozen=True)
class Structure:
    atoms: AtomArray
    """The first model with all alternate locations, under the author's chain ids and numbers.

    `position` is an atom's place in its chain's deposited sequence, where the file tells it.
    """
    sequences: dict[str, list[str]]
    """The residue names of each chain as deposited, where the file has them."""
    models: int


def read_structure(file: Path) -> Structure:
    text = read_text(file, MOST_MEGABYTES)
    is_mmcif = re.search(r"^\s*_atom_site\.", text, re.MULTILINE)
    if not is_mmcif and not PDB_ATOM.search(text):
        raise AssemblyError(f"{file} holds no atoms. A template is a whole mmCIF or PDB file.")
    try:
        # biotite warns of each optional column that it fills in.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            structure = _from_mmcif(text) if is_mmcif else _from_pdb(text)
        if not np.isfinite(structure.atoms.coord).all():
            raise ValueError("a coordinate is not finite")
    except (ValueError, LookupError, InvalidFileError, DeserializationError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise AssemblyError(
            f"{file} cannot be read as {'mmCIF' if is_mmcif else 'PDB'}: {cause}. "
            "It may be cut short or edited: fetch or export it again."
        ) from None
    atoms = structure.atoms
    for name, standard in FORCE_FIELD_NAMES.items():
        is_state = (atoms.res_name == name) & ~atoms.hetero
        atoms.set_annotation("res_name", np.where(is_state, standard, atoms.res_name))
    return structure


def _from_pdb(text: str) -> Structure:
    models = [lines for part in PDB_MODEL_EDGE.split(text) if (lines := PDB_ATOM.findall(part))]
    file = pdb.PDBFile.read(io.StringIO("\n".join(map(_completed, models[0]))))
    atoms = file.get_structure(model=1, altloc="all", extra_fields=["occupancy"])
    atoms.set_annotation("position", np.full(len(atoms), NO_POSITION))
    sequences: dict[str, list[str]] = defaultdict(list)
    for chain, names in PDB_SEQUENCE.findall(text):
        sequences[chain.strip()] += names.split()
    return Structure(atoms, dict(sequences), len(models))


def _completed(line: str) -> str:
    """An atom's line with the columns that biotite needs and some programs omit or misuse."""
    if len(line) < PDB_COORDINATES_END:
        raise ValueError(f"the line {line!r} ends before its coordinates do")
    occupancy = line[PDB_COORDINATES_END:60].strip() or "1"
    # The B-factor and the element are never read, so stand-ins do.
    return f"{line[:PDB_COORDINATES_END]}{occupancy:>6}{0:>6}{'X':>12}"


def _from_mmcif(text: str) -> Structure:
    blocks = pdbx.CIFFile.deserialize(text).values()
    blocks = [block for block in blocks if "atom_site" in block]
    if not blocks:
        raise ValueError("no data_ line precedes the atoms")
    block, site = blocks[0], blocks[0]["atom_site"]
    optional = {"pdbx_PDB_model_num": "1", "label_seq_id": ".", "label_entity_id": "?"}
    optional |= {"label_alt_id": ".", "pdbx_PDB_ins_code": "?", "group_PDB": "ATOM"}
    for column in optional.keys() - site.keys():
        site[column] = np.full(site.row_count, optional[column])
    extra = ["occupancy", "label_seq_id", "label_entity_id"]
    atoms = pdbx.get_structure(
        block, model=1, altloc="all", extra_fields=extra, use_author_fields=True
    )
    atoms.set_annotation("position", np.full(len(atoms), NO_POSITION))

    sequences: dict[str, list[str]] = defaultdict(list)
    for entity, monomers in _entity_sequences(block).items():
        (members,) = np.nonzero(atoms.label_entity_id == entity)
        for chain in map(str, np.unique(atoms.chain_id[members])):
            places = {number: place for place, number in enumerate(monomers, len(sequences[chain]))}
            own = members[atoms.chain_id[members] == chain]
            atoms.position[own] = [places.get(n, NO_POSITION) for n in atoms.label_seq_id[own]]
            sequences[chain] += monomers.values()
    models = len(np.unique(site["pdbx_PDB_model_num"].as_array(str)))
    return Structure(atoms, dict(sequences), models + len(blocks) - 1)


def _entity_sequences(block: pdbx.CIFBlock) -> dict[str, dict[str, str]]:
    """Each polymer's residue names by number. Of several at one number, the first counts."""
    entities: dict[str, dict[str, str]] = defaultdict(dict)
    if table := block.get("entity_poly_seq"):
        columns = (table[name].as_array(str).tolist() for name in ("entity_id", "num", "mon_id"))
        for entity, number, name in zip(*columns, strict=True):
            entities[entity].setdefault(number, name)
    return entities
