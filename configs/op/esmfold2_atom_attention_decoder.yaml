# @package _global_
# python run.py op=esmfold2_atom_attention_decoder
op: esmfold2_atom_attention_decoder
eps: 1.0e-5
radius: -1

masks:
  valid: auto
  token_valid: auto
  window_mask: auto
  key_index: auto

# For the example and for random tensors. These sizes never bind your own files.
example:
  inputs: ../../weights/examples/esmfold2_atom_attention_decoder.inputs.safetensors
  weights: ../../weights/examples/esmfold2_atom_attention_decoder.weights.safetensors
  batch: 1
  atoms: 48
  slots: 17
  channels: 32
  condition_channels: 16
  heads: 2
  head_dim: 32
  hidden_channels: 48
  num_tokens: 6
  token_channels: 24
