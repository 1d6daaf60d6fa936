model: ESMFold2
matrices: out_in
wrappers: [state_dict]
model_type: esmfold2
renames:
  '^(module\.)?(model\.)?(esmfold2\.)?': ''

blocks:
  triangle_multiplication:
    runs_as: [triangle_multiplication]
    at: tri_mul_(out|in)
    options: {bias: false}
    when:
      tri_mul_out: {options: {direction: outgoing}}
      tri_mul_in: {options: {direction: incoming}}
    tensors:
      norm_scale: norm_start.weight
      norm_bias: norm_start.bias
      w_a: proj_bundle.weight[1/4]
      w_b: proj_bundle.weight[2/4]
      w_a_gate: proj_bundle.weight[3/4]
      w_b_gate: proj_bundle.weight[4/4]
      out_norm_scale: norm_mix.weight
      out_norm_bias: norm_mix.bias
      w_out: proj_emit.weight
      w_gate: proj_gate.weight

  transition:
    runs_as: [transition]
    at: layers\.\d+\.pair_transition
    options: {activation: swiglu, bias: false}
    tensors:
      norm_scale: norm.weight
      norm_bias: norm.bias
      w_gate: mlp.gate_up_proj.weight[1/2]
      w_up: mlp.gate_up_proj.weight[2/2]
      w_out: mlp.down_proj.weight

  outer_product_mean:
    runs_as: [outer_product_mean]
    at: outer_product_mean
    options: {average: esmfold2, bias: false}
    tensors:
      norm_scale: norm.weight
      norm_bias: norm.bias
      w_a: input_proj.weight[1/2]
      w_b: input_proj.weight[2/2]
      w_out: output_proj.weight
      b_out: output_proj.bias

  pair_block:
    runs_as: [esmfold2_pair_stack]
    at: layers\.\d+
    beside: outer_product_mean|msa_pair_weighted_averaging|msa_transition
    steps:
      tri_mul_out: [triangle_multiplication, tri_mul_out]
      tri_mul_in: [triangle_multiplication, tri_mul_in]
      transition: [transition, pair_transition]

  pair_stack:
    runs_as: [esmfold2_pair_stack]
    at: folding_trunk|lm_encoder|output_stack|msa_encoder
    beside: embed|project_inputs
    steps:
      '#': [pair_block, 'layers.#']

  atom_layer:
    runs_as: [atom_attention_layer]
    at: atom_(en|de)coder\.layers\.\d+
    options: {eps: 1.0e-6, radius: 64}
    released_sizes: [{H: 4, D: 32, C: 128, F: 256}]
    config:
      radius: sliding_window/2
      heads: structure_head.diffusion_module.atom_encoder.num_attention_heads
    when:
      input_embedder\..*: {config: {heads: atom_encoder.num_attention_heads}}
    tensors:
      w_mod: adaln_linear.weight
      w_q: self_attn.q_proj.weight
      w_k: self_attn.k_proj.weight
      w_v: self_attn.v_proj.weight
      w_value_gate: self_attn.gate_proj.weight
      w_attention_out: self_attn.o_proj.weight
      w_ff_gate: mlp.gate_up_proj.weight[1/2]
      w_ff_up: mlp.gate_up_proj.weight[2/2]
      w_ff_out: mlp.down_proj.weight

  rotary:
    runs_as: [atom_rotary]
    config:
      spatial_pairs: structure_head.diffusion_module.atom_encoder.num_spatial_rope_pairs_per_axis
      uid_pairs: structure_head.diffusion_module.atom_encoder.num_uid_rope_pairs
      spatial_base: structure_head.diffusion_module.atom_encoder.spatial_rope_base_frequency
      uid_base: structure_head.diffusion_module.atom_encoder.uid_rope_base_frequency
    when:
      input_embedder\..*:
        config:
          spatial_pairs: atom_encoder.num_spatial_rope_pairs_per_axis
          uid_pairs: atom_encoder.num_uid_rope_pairs
          spatial_base: atom_encoder.spatial_rope_base_frequency
          uid_base: atom_encoder.uid_rope_base_frequency

  broadcast:
    runs_as: [token_broadcast]
    at: atom_decoder\.token_to_atom_linear
    tensors: {w_token: weight}

  pooling:
    runs_as: [token_pooling]
    at: atom_encoder\.atom_to_token_linear
    tensors: {w_pool: weight}

  readout:
    runs_as: [atom_readout]
    at: atom_decoder
    beside: layers|token_to_atom_linear
    options: {eps: 1.0e-5}
    tensors: {readout_scale: norm.weight, readout_bias: norm.bias, w_readout: output_linear.weight}

  atom_encoder:
    runs_as: [esmfold2_atom_encoder]
    at: atom_encoder
    # These build the condition, which the pipeline takes as an input.
    beside: atom_linear|atom_norm|rotary_emb
    steps:
      rotary: [rotary, '']
      layers.#: [atom_layer, 'layers.#']
      pooling: [pooling, atom_to_token_linear]

  atom_decoder:
    runs_as: [esmfold2_atom_decoder]
    at: atom_decoder
    not_as:
      esmfold2_atom_attention_decoder: >-
        That op is one layer with one eps, and ESMFold2 has 1e-6 in its layers and 1e-5 in its
        readout.
    steps:
      rotary: [rotary, '']
      broadcast: [broadcast, token_to_atom_linear]
      layers.#: [atom_layer, 'layers.#']
      readout: [readout, '']
