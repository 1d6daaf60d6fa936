# @package _global_
# python run.py op=sequence_weighted_msa_attention
op: sequence_weighted_msa_attention
eps: 1.0e-5
sequence_dropout: 0.0

masks:
  sequence_keep: auto
  msa_mask: auto
  pair_mask: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: ../../weights/examples/sequence_weighted_msa_attention.inputs.safetensors
  weights: ../../weights/examples/sequence_weighted_msa_attention.weights.safetensors
  batch: 1
  sequences: 6
  residues: 12
  channels: 24
  bias_channels: 32
  heads: 4
  head_dim: 8
