model: AlphaFold 3
matrices: in_out
renames:
  '[/:]+': .

blocks:
  mean:
    runs_as: [template_pair_attention]
    at: template_embedding\.output_linear
    # AlphaFold 2's multimer has a layer of this name too, but with a bias.
    unless: template_embedding.output_linear.bias
    options: {mode: mean, mean_eps: 1.0e-7}
    tensors: {w_mean: weights}
    zeros: {b_mean: w_mean}
    must_keep_all:
      template_mask: >-
        AlphaFold 3 has no template mask: it sums every slot and divides by their number, where
        this op divides by the usable ones. For its result, say pipeline=alphafold3_template_mean
        and set no mask. For the masked mean with these weights, `convert` them first.

  template_mean:
    runs_as: [alphafold3_template_mean]
    at: template_embedding\.output_linear
    steps:
      templates: [mean, '']
