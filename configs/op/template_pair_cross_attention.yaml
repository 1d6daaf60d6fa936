# @package _global_
# python run.py op=template_pair_cross_attention
op: template_pair_cross_attention

masks:
  template_mask: auto
  pair_mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: ../../weights/examples/template_pair_attention.inputs.safetensors
  weights: ../../weights/examples/template_pair_attention.weights.safetensors
  batch: 1
  residues: 12
  templates: 4
  channels: 32
  template_channels: 16
  heads: 4
  head_dim: 16
  value_dim: 16
