# @package _global_
# python run.py op=linear
op: linear
activation: none
bias: true

masks:
  mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  channels: 32
  output_channels: 32
