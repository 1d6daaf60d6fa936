# @package _global_
# python run.py op=atom_attention_layer
op: atom_attention_layer
eps: 1.0e-6
radius: -1

masks:
  valid: auto
  window_mask: auto
  key_index: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  atoms: 48
  slots: 17
  channels: 32
  condition_channels: 16
  heads: 2
  head_dim: 32
  hidden_channels: 48
