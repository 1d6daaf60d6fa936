# python run.py experiment=template_ablation
# Add inputs=FILE weights=FILE for your own. The parameter file needs both modes' parameters.
description: Template attention against the mean, by the number of templates kept.
op: template_pair_attention
masks:
  template_mask: {source: first}

# Distances are measured from the first job, so the full model comes first.
sweep:
  mode: [attention, mean]
  masks.template_mask.count: [4, 3, 2, 1]
