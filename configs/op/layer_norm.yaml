# @package _global_
# python run.py op=layer_norm
op: layer_norm
eps: 1.0e-5

masks:
  mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  channels: 32
