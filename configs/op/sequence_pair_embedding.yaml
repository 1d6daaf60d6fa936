# @package _global_
# python run.py op=sequence_pair_embedding
op: sequence_pair_embedding

masks:
  pair_mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  residues: 12
  channels: 32
  relative_positions: 65
