# @package _global_
# python run.py op=outer_product_mean
op: outer_product_mean
average: openfold
bias: true
eps: 1.0e-5

masks:
  msa_mask: auto
  pair_mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  residues: 12
  channels: 32
  sequences: 6
  msa_channels: 24
  hidden_channels: 8
