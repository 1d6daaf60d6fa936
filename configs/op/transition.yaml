# @package _global_
# python run.py op=transition
op: transition
activation: relu
bias: true
eps: 1.0e-5
track: pair

masks:
  pair_mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  sequences: 6
  residues: 12
  channels: 32
  hidden_channels: 64
