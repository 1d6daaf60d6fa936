"""From a FASTA file and structure files to per-residue tensors. Needs biotite and gemmi."""
