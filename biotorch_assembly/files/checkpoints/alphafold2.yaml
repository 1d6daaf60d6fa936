model: AlphaFold 2
matrices: in_out
renames:
  '/+': .
  '^alphafold\.alphafold_iteration\.': ''
# Arrays under these scopes have a leading axis of blocks. Block 3 is then named SCOPE.3.
stacked: __layer_stack_no_state|evoformer_iteration|extra_msa_stack|template_embedding_iteration

blocks:
  template_attention:
    runs_as: [template_pair_attention, template_pair_cross_attention]
    at: template_embedding\.attention
    options: {mode: attention}
    tensors: {w_q: query_w, w_k: key_w, w_v: value_w, w_out: output_w, b_out: output_b}

  outgoing:
    runs_as: [triangle_multiplication]
    at: triangle_multiplication_outgoing
    options: {direction: outgoing, bias: true}
    tensors:
      # The second names are those of the fused multimer form.
      <<: &either_direction
        norm_scale: layer_norm_input.scale or left_norm_input.scale
        norm_bias: layer_norm_input.offset or left_norm_input.offset
        out_norm_scale: center_layer_norm.scale or center_norm.scale
        out_norm_bias: center_layer_norm.offset or center_norm.offset
        w_out: output_projection.weights
        b_out: output_projection.bias
        w_gate: gating_linear.weights
        b_gate: gating_linear.bias
      w_a: &left left_projection.weights or projection.weights[1/2]
      b_a: &left_bias left_projection.bias or projection.bias[1/2]
      w_a_gate: &left_gate left_gate.weights or gate.weights[1/2]
      b_a_gate: &left_gate_bias left_gate.bias or gate.bias[1/2]
      w_b: &right right_projection.weights or projection.weights[2/2]
      b_b: &right_bias right_projection.bias or projection.bias[2/2]
      w_b_gate: &right_gate right_gate.weights or gate.weights[2/2]
      b_b_gate: &right_gate_bias right_gate.bias or gate.bias[2/2]

  # Here AlphaFold 2's left is the paper's b.
  incoming:
    runs_as: [triangle_multiplication]
    at: triangle_multiplication_incoming
    options: {direction: incoming, bias: true}
    tensors:
      <<: *either_direction
      w_a: *right
      b_a: *right_bias
      w_a_gate: *right_gate
      b_a_gate: *right_gate_bias
      w_b: *left
      b_b: *left_bias
      w_b_gate: *left_gate
      b_b_gate: *left_gate_bias

  triangle_attention:
    runs_as: [triangle_attention]
    at: triangle_attention_(starting|ending)_node
    options: {bias: true}
    when:
      triangle_attention_starting_node: {options: {node: starting}}
      triangle_attention_ending_node: {options: {node: ending}}
    tensors:
      norm_scale: query_norm.scale
      norm_bias: query_norm.offset
      w_bias: feat_2d_weights
      w_q: attention.query_w
      w_k: attention.key_w
      w_v: attention.value_w
      w_gate: attention.gating_w
      b_gate: attention.gating_b
      w_out: attention.output_w
      b_out: attention.output_b

  transition:
    runs_as: [transition]
    at: pair_transition
    options: {activation: relu, bias: true}
    tensors:
      norm_scale: input_layer_norm.scale
      norm_bias: input_layer_norm.offset
      w_up: transition1.weights
      b_up: transition1.bias
      w_out: transition2.weights
      b_out: transition2.bias

  outer_product_mean:
    runs_as: [outer_product_mean]
    at: outer_product_mean
    options: {average: openfold, bias: true}
    tensors:
      norm_scale: layer_norm_input.scale
      norm_bias: layer_norm_input.offset
      w_a: left_projection.weights
      b_a: left_projection.bias
      w_b: right_projection.weights
      b_b: right_projection.bias
      w_out: output_w
      b_out: output_b

  linear:
    runs_as: [linear]
    options: {bias: true}
    tensors: {w: weights, b: bias}

  layer_norm:
    runs_as: [layer_norm]
    tensors: {norm_scale: scale, norm_bias: offset}

  pair_block:
    runs_as: [openfold_pair_stack]
    at: (evoformer_iteration|extra_msa_stack)\.\d+
    leaves_msa_track: true
    beside: msa_(row_attention_with_pair_bias|column_(global_)?attention|transition)|outer_product_mean
    steps:
      tri_mul_out: [outgoing, triangle_multiplication_outgoing]
      tri_mul_in: [incoming, triangle_multiplication_incoming]
      tri_att_start: [triangle_attention, triangle_attention_starting_node]
      tri_att_end: [triangle_attention, triangle_attention_ending_node]
      transition: [transition, pair_transition]

  pair_stack:
    runs_as: [openfold_pair_stack]
    at: evoformer_iteration|extra_msa_stack
    leaves_msa_track: true
    steps:
      '#': [pair_block, '#']

  template_stack:
    runs_as: [openfold_template_stack]
    at: single_template_embedding
    beside: embedding2d
    steps:
      blocks.#.tri_att_start: [triangle_attention, 'template_pair_stack.__layer_stack_no_state.#.triangle_attention_starting_node']
      blocks.#.tri_att_end: [triangle_attention, 'template_pair_stack.__layer_stack_no_state.#.triangle_attention_ending_node']
      blocks.#.tri_mul_out: [outgoing, 'template_pair_stack.__layer_stack_no_state.#.triangle_multiplication_outgoing']
      blocks.#.tri_mul_in: [incoming, 'template_pair_stack.__layer_stack_no_state.#.triangle_multiplication_incoming']
      blocks.#.transition: [transition, 'template_pair_stack.__layer_stack_no_state.#.pair_transition']
      norm: [layer_norm, output_layer_norm]

  template_embedder:
    runs_as: [openfold_template_embedder]
    at: template_embedding
    steps:
      projection: [linear, single_template_embedding.embedding2d]
      stack: [template_stack, single_template_embedding]
      templates: [template_attention, attention]

  sequence_embedding:
    runs_as: [sequence_pair_embedding]
    at: evoformer
    unless: evoformer.~_relative_encoding.position_activations.weights
    beside: '(?!(left|right)_single\.|pair_activiations\.)[^.]+'
    tensors:
      w_left: left_single.weights
      b_left: left_single.bias
      w_right: right_single.weights
      b_right: right_single.bias
      w_relative: pair_activiations.weights
      b_relative: pair_activiations.bias
      recycle_norm_bias: prev_pair_norm.offset
      b_recycle: prev_pos_linear.bias

  structure_to_pair:
    runs_as: [openfold_structure_to_pair]
    at: evoformer
    steps:
      embedding: [sequence_embedding, '']
      embedder: [template_embedder, template_embedding]
