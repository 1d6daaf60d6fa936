# python run.py experiment=window_radius
# Add inputs=FILE weights=FILE for your own.
description: How narrow the atom decoder's window can be before its output moves.
op: esmfold2_atom_attention_decoder
outputs: [position_update, hidden]
example: {inputs: random, weights: random, atoms: 512, num_tokens: 64}

# Distances are measured from the first job, so ESMFold2's own radius comes first.
sweep:
  radius: [64, 32, 16, 8, 4, 2, 1]
