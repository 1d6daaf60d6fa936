# @package _global_
# python run.py op=token_pooling
op: token_pooling

masks:
  valid: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  atoms: 48
  channels: 32
  num_tokens: 6
  token_channels: 24
