model: RFdiffusion
matrices: out_in
wrappers: [model_state_dict]
renames:
  '^(module\.)?(model\.)?': ''

blocks:
  template_attention:
    runs_as: [template_pair_attention, template_pair_cross_attention]
    # Not attn_tor, which has the same names and acts on per-residue state.
    at: templ_emb\.attn
    options: {mode: attention}
    config: {heads: config_dict.model.n_head_templ}
    released_sizes: [{H: 4, D: 32, Cq: 128, Ct: 64}]
    tensors:
      w_q: to_q.weight
      w_k: to_k.weight
      w_v: to_v.weight
      w_out: to_out.weight
      b_out: to_out.bias

  msa_row_attention:
    runs_as: [sequence_weighted_msa_attention]
    # Not the row_attn of pair2pair, which is axial attention over the pair.
    at: msa2msa\.row_attn
    tensors:
      norm_scale: norm_msa.weight
      norm_bias: norm_msa.bias
      bias_norm_scale: norm_pair.weight
      bias_norm_bias: norm_pair.bias
      w_sequence_q: seq_weight.to_query.weight
      b_sequence_q: seq_weight.to_query.bias
      w_sequence_k: seq_weight.to_key.weight
      b_sequence_k: seq_weight.to_key.bias
      w_q: to_q.weight
      w_k: to_k.weight
      w_v: to_v.weight
      w_gate: to_g.weight
      b_gate: to_g.bias
      w_bias: to_b.weight
      w_out: to_out.weight
      b_out: to_out.bias
