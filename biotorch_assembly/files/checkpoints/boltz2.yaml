model: Boltz-2
matrices: out_in
# Prediction ignores the checkpoint's `ema`.
wrappers: [state_dict]
renames:
  '^(module\.)?(model\.)?': ''

blocks:
  triangle_multiplication:
    runs_as: [triangle_multiplication]
    at: tri_mul_(out|in)
    options: {bias: false}
    when:
      tri_mul_out: {options: {direction: outgoing}}
      tri_mul_in: {options: {direction: incoming}}
    tensors:
      norm_scale: norm_in.weight
      norm_bias: norm_in.bias
      w_a: p_in.weight[1/2]
      w_b: p_in.weight[2/2]
      w_a_gate: g_in.weight[1/2]
      w_b_gate: g_in.weight[2/2]
      out_norm_scale: norm_out.weight
      out_norm_bias: norm_out.bias
      w_out: p_out.weight
      w_gate: g_out.weight

  triangle_attention:
    runs_as: [triangle_attention]
    at: tri_att_(start|end)
    options: {bias: false}
    when:
      tri_att_start: {options: {node: starting}}
      tri_att_end: {options: {node: ending}}
    tensors:
      norm_scale: layer_norm.weight
      norm_bias: layer_norm.bias
      w_bias: linear.weight
      w_q: mha.linear_q.weight
      w_k: mha.linear_k.weight
      w_v: mha.linear_v.weight
      w_gate: mha.linear_g.weight
      w_out: mha.linear_o.weight

  transition:
    runs_as: [transition]
    at: (layers\.\d+|pairformer_layer)\.transition_z
    options: {activation: swiglu, bias: false}
    tensors:
      norm_scale: norm.weight
      norm_bias: norm.bias
      w_gate: fc1.weight
      w_up: fc2.weight
      w_out: fc3.weight

  outer_product_mean:
    runs_as: [outer_product_mean]
    at: outer_product_mean
    options: {average: boltz2, bias: false}
    tensors:
      norm_scale: norm.weight
      norm_bias: norm.bias
      w_a: proj_a.weight
      w_b: proj_b.weight
      w_out: proj_o.weight
      b_out: proj_o.bias

  pair_block:
    runs_as: [boltz2_pair_stack]
    at: pairformer\w*\.layers\.\d+|pairformer_layer
    # The single track never affects the pair.
    beside: pre_norm_s|attention|transition_s|s_post_norm
    steps:
      tri_mul_out: [triangle_multiplication, tri_mul_out]
      tri_mul_in: [triangle_multiplication, tri_mul_in]
      tri_att_start: [triangle_attention, tri_att_start]
      tri_att_end: [triangle_attention, tri_att_end]
      transition: [transition, transition_z]

  pair_stack:
    runs_as: [boltz2_pair_stack]
    at: pairformer(_module|_stack)?
    steps:
      '#': [pair_block, 'layers.#']

  msa_module_pairs:
    runs_as: [boltz2_pair_stack]
    at: msa_module
    leaves_msa_track: true
    beside: '\w+_proj|layers\.\d+\.(msa_transition|pair_weighted_averaging|outer_product_mean)'
    steps:
      '#': [pair_block, 'layers.#.pairformer_layer']
