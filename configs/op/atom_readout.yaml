# @package _global_
# python run.py op=atom_readout
op: atom_readout
eps: 1.0e-5

masks:
  valid: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  atoms: 48
  channels: 32
