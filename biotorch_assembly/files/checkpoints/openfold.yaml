model: OpenFold
matrices: out_in
# In a training checkpoint, the averaged weights are the ones for inference.
wrappers: [ema.params, state_dict, module, model]
renames:
  '^(module\.)?(model\.)?': ''
  '^(?=template_(pointwise_att|pair_stack|pair_embedder)\.)': template_embedder.
  '^template_angle_embedder\.': template_embedder.template_single_embedder.
  '\.core\.(?=tri_|pair_transition)': .pair_stack.
  '\.core\.(?=outer_product_mean|msa_transition|$)': .

blocks:
  template_attention:
    runs_as: [template_pair_attention, template_pair_cross_attention]
    at: template_pointwise_att
    options: {mode: attention}
    released_sizes: [{H: 4, D: 16, Cq: 128, Ct: 64}]
    tensors:
      w_q: mha.linear_q.weight
      w_k: mha.linear_k.weight
      w_v: mha.linear_v.weight
      w_out: mha.linear_o.weight
      b_out: mha.linear_o.bias

  triangle_multiplication:
    runs_as: [triangle_multiplication]
    at: tri_mul_(out|in)
    options: {bias: true}
    when:
      tri_mul_out: {options: {direction: outgoing}}
      tri_mul_in: {options: {direction: incoming}}
    tensors:
      norm_scale: layer_norm_in.weight
      norm_bias: layer_norm_in.bias
      # The second names are those of the fused multimer form.
      w_a: linear_a_p.weight or linear_ab_p.weight[1/2]
      b_a: linear_a_p.bias or linear_ab_p.bias[1/2]
      w_a_gate: linear_a_g.weight or linear_ab_g.weight[1/2]
      b_a_gate: linear_a_g.bias or linear_ab_g.bias[1/2]
      w_b: linear_b_p.weight or linear_ab_p.weight[2/2]
      b_b: linear_b_p.bias or linear_ab_p.bias[2/2]
      w_b_gate: linear_b_g.weight or linear_ab_g.weight[2/2]
      b_b_gate: linear_b_g.bias or linear_ab_g.bias[2/2]
      out_norm_scale: layer_norm_out.weight
      out_norm_bias: layer_norm_out.bias
      w_out: linear_z.weight
      b_out: linear_z.bias
      w_gate: linear_g.weight
      b_gate: linear_g.bias

  triangle_attention:
    runs_as: [triangle_attention]
    at: tri_att_(start|end)
    options: {bias: true}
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
      b_gate: mha.linear_g.bias
      w_out: mha.linear_o.weight
      b_out: mha.linear_o.bias

  transition:
    runs_as: [transition]
    at: pair_transition
    options: {activation: relu, bias: true}
    tensors:
      norm_scale: layer_norm.weight
      norm_bias: layer_norm.bias
      w_up: linear_1.weight
      b_up: linear_1.bias
      w_out: linear_2.weight
      b_out: linear_2.bias

  outer_product_mean:
    runs_as: [outer_product_mean]
    at: outer_product_mean
    options: {average: openfold, bias: true}
    tensors:
      norm_scale: layer_norm.weight
      norm_bias: layer_norm.bias
      w_a: linear_1.weight
      b_a: linear_1.bias
      w_b: linear_2.weight
      b_b: linear_2.bias
      w_out: linear_out.weight
      b_out: linear_out.bias

  linear:
    runs_as: [linear]
    options: {bias: true}
    tensors: {w: weight, b: bias}

  layer_norm:
    runs_as: [layer_norm]
    tensors: {norm_scale: weight, norm_bias: bias}

  pair_block:
    runs_as: [openfold_pair_stack]
    at: pair_stack
    steps:
      tri_mul_out: [triangle_multiplication, tri_mul_out]
      tri_mul_in: [triangle_multiplication, tri_mul_in]
      tri_att_start: [triangle_attention, tri_att_start]
      tri_att_end: [triangle_attention, tri_att_end]
      transition: [transition, pair_transition]

  pair_stack:
    runs_as: [openfold_pair_stack]
    at: evoformer|extra_msa_stack
    leaves_msa_track: true
    beside: 'linear|blocks\.\d+\.(msa_att_row|msa_att_col|msa_transition|outer_product_mean)'
    steps:
      '#': [pair_block, 'blocks.#.pair_stack']

  template_stack:
    runs_as: [openfold_template_stack]
    at: template_pair_stack
    # The multimer's stack multiplies before it attends. Its version 3 has fused projections, and
    # no version has template attention.
    other_order:
      holds: blocks.0.tri_mul_out.linear_ab_p.weight
      beside: template_pair_embedder.dgram_linear.weight
      unless_beside: template_pointwise_att.mha.linear_q.weight
      step: blocks
      as_in: openfold_pair_stack
    steps:
      blocks.#.tri_att_start: [triangle_attention, 'blocks.#.tri_att_start']
      blocks.#.tri_att_end: [triangle_attention, 'blocks.#.tri_att_end']
      blocks.#.tri_mul_out: [triangle_multiplication, 'blocks.#.tri_mul_out']
      blocks.#.tri_mul_in: [triangle_multiplication, 'blocks.#.tri_mul_in']
      blocks.#.transition: [transition, 'blocks.#.pair_transition']
      norm: [layer_norm, layer_norm]

  template_embedder:
    runs_as: [openfold_template_embedder]
    at: template_embedder
    unless: template_pair_embedder.dgram_linear.weight
    beside: template_single_embedder
    steps:
      projection: [linear, template_pair_embedder.linear]
      stack: [template_stack, template_pair_stack]
      templates: [template_attention, template_pointwise_att]

  sequence_embedding:
    runs_as: [sequence_pair_embedding]
    at: ''
    unless: template_pair_embedder.dgram_linear.weight
    # These feed only the MSA, or multiply the zeros of the first pass.
    beside: '(?!(input|recycling)_embedder\.)[^.]+|input_embedder\.linear_(tf|msa)_m|recycling_embedder\.(layer_norm_m|layer_norm_z\.weight|linear\.weight)'
    tensors:
      w_left: input_embedder.linear_tf_z_i.weight
      b_left: input_embedder.linear_tf_z_i.bias
      w_right: input_embedder.linear_tf_z_j.weight
      b_right: input_embedder.linear_tf_z_j.bias
      w_relative: input_embedder.linear_relpos.weight
      b_relative: input_embedder.linear_relpos.bias
      recycle_norm_bias: recycling_embedder.layer_norm_z.bias
      b_recycle: recycling_embedder.linear.bias

  structure_to_pair:
    runs_as: [openfold_structure_to_pair]
    at: ''
    steps:
      embedding: [sequence_embedding, '']
      embedder: [template_embedder, template_embedder]
