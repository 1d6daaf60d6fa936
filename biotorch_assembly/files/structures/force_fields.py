"""The names that simulation programs give to standard residues and their atoms."""

from biotorch_assembly.files.structures.monomers import STANDARD

# Protonation states and disulfides in Amber, CHARMM, GROMACS, PDB2PQR and Rosetta.
_STATES = {
    "ARG": "AR0 ARN ARGN",
    "ASP": "ASH ASPH ASPP",
    "CYS": "CYD CYM CYX CYZ CYS1 CYS2 CYSH",
    "GLN": "QLN",
    "GLU": "GLH GLUH GLUP",
    "HIS": "HID HIE HIH HIN HIP HSD HSE HSH HSP HIS1 HIS2 HISA HISB HISD HISE HISH HISP",
    "LYS": "LSN LYN LYP LYSH LYSN",
    "TYR": "TYM",
}
STANDARD_NAMES = {state: name for name, states in _STATES.items() for state in states.split()}
# Amber puts N or C before the name of a terminal residue.
STANDARD_NAMES |= {
    end + state: STANDARD_NAMES.get(state, state)
    for state in [*STANDARD, *STANDARD_NAMES]
    if len(state) == 3
    for end in "NC"
}

# The aliases agree with OpenMM's pdbNames.xml.
_FIRST_OXYGENS, _SECOND_OXYGENS = ("OT1", "OC1", "O1", "OCT1"), ("OT2", "OC2", "O2", "OCT2", "OT")
_SIDE_CHAINS = {
    "ASN": {"OD": "OD1", "ND": "ND2"},
    "CYS": {"SG1": "SG"},
    "GLN": {"OE": "OE1", "NE": "NE2"},
    "ILE": {"CD": "CD1"},
    "SER": {"OG1": "OG"},
    "THR": {"OG": "OG1", "CG": "CG2"},
}
_TERMINUS = dict.fromkeys(_FIRST_OXYGENS, "O") | dict.fromkeys(_SECOND_OXYGENS, "OXT")
ATOM_ALIASES = {name: _TERMINUS | _SIDE_CHAINS.get(name, {}) for name in [*STANDARD, "MSE"]}
