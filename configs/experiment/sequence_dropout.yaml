# python run.py experiment=sequence_dropout
# Add inputs=FILE weights=FILE for your own.
description: How far sequence dropout moves the MSA update, over three draws.
op: sequence_weighted_msa_attention

# Drawn at each job's rate. What a sequence_keep among the inputs drops stays dropped.
masks:
  sequence_keep: {source: bernoulli}

# The inputs are files, so the seed changes only which sequences are dropped.
sweep:
  sequence_dropout: [0.0, 0.1, 0.25, 0.5, 0.75]
  seed: [0, 1, 2]
