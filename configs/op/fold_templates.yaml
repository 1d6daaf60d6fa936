# @package _global_
# python run.py op=fold_templates
op: fold_templates

masks:
  template_mask: auto
  pair_mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: random
  weights: random
  batch: 1
  templates: 4
  residues: 12
  template_channels: 16
