# @package _global_
# python run.py op=template_pair_features
op: template_pair_features
unit_vectors: false

masks:
  template_all_atom_mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  residues: 12
  templates: 4
