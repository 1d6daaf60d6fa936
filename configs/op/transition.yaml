# @package _global_
# python run.py op=transition
op: transition
activation: relu
bias: true
eps: 1.0e-5

masks:
  pair_mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  residues: 12
  channels: 32
  hidden_channels: 64
