# The Hydra root, under which a launcher runs a sweep's jobs. Every key of a run has its default in
# docs/configs.md.
defaults:
  - op: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

# A job writes its own folder, so Hydra writes none for it.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: .
  job:
    chdir: false
