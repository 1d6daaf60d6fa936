# @package _global_
# python run.py op=atom_rotary
op: atom_rotary
spatial_pairs: 2
uid_pairs: 10
spatial_base: 20.0
uid_base: 10000.0

masks:
  valid: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  atoms: 48
