# The Hydra root. Every key of a run has its default in docs/configs.md.
defaults:
  - op: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

# A run writes its own folder, so Hydra writes nothing.
hydra:
  output_subdir: null
  run:
    dir: .
  job:
    chdir: false
