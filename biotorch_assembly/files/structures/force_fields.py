"""The names that simulation programs give to standard residues and their atoms."""

from biotorch_assembly.files.structures.monomers import STANDARD

# Protonation states and disulfides in Amber, CHARMM, GROMACS, PDB2PQR and Rosetta.
_STATES = {
    "ARG": "AR0 ARN ARGN",
    "ASP": "AS0 ASH ASPH ASPP",
    "CYS": "CY- CYD CYM CYX CYZ CYS1 CYS2 CYSH",
    "GLN": "QLN",
    "GLU": "GL0 GLH GLUH GLUP",
    "HIS": "HI+ HID HIE HIH HIN HIP HSD HSE HSH HSP HIS1 HIS2 HISA HISB HISD HISE HISH HISP",
    "LYS": "LSN LY0 LYN LYP LYSH LYSN",
    "PRO": "PR+ PR-",
    "TYR": "TY- TYM",
}
STANDARD_NAMES = {state: name for name, states in _STATES.items() for state in states.split()}
# Amber puts N or C before the name of a terminal residue.
STANDARD_NAMES |= {
    end + state: STANDARD_NAMES.get(state, state)
    for state in [*STANDARD, *STANDARD_NAMES]
    if len(state) == 3
    for end in "NC"
}

# PDB2PQR names single atoms after the CHARMM or PARSE patch that changes them. TER is what three
# columns leave of NTER and CTER. Each patch is given with the residue that it needs, if any.
_ANYWHERE = "NTER CTER TER NNEU CNEU BK+ BK- BKN BKC 5TER 3TER DEO1"
PATCHES = dict.fromkeys(_ANYWHERE.split(), "")
PATCHES |= {"ASPP": "ASP", "DISU": "CYS", "GLUP": "GLU", "GLYP": "GLY", "PROP": "PRO"}
PATCHES |= {"PR+": "PRO", "PR-": "PRO"}
KNOWN_NAMES = {*STANDARD, *STANDARD_NAMES, *PATCHES}

# The aliases agree with OpenMM's pdbNames.xml, but for those of the patch DISU.
_FIRST_OXYGENS, _SECOND_OXYGENS = ("OT1", "OC1", "O1", "OCT1"), ("OT2", "OC2", "O2", "OCT2", "OT")
_SIDE_CHAINS = {
    "ASN": {"OD": "OD1", "ND": "ND2"},
    "CYS": {"SG1": "SG", "1CB": "CB", "1SG": "SG", "2CB": "CB", "2SG": "SG"},
    "GLN": {"OE": "OE1", "NE": "NE2"},
    "ILE": {"CD": "CD1"},
    "SER": {"OG1": "OG"},
    "THR": {"OG": "OG1", "CG": "CG2"},
}
_TERMINUS = dict.fromkeys(_FIRST_OXYGENS, "O") | dict.fromkeys(_SECOND_OXYGENS, "OXT")
ATOM_ALIASES = {name: _TERMINUS | _SIDE_CHAINS.get(name, {}) for name in [*STANDARD, "MSE"]}
