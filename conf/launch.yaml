# What a new and a resumed run share, and Hydra's own config. A run keeps its own config.yaml, so Hydra writes none.
defaults:
  - report
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

strict: true  # true makes an override that has no effect an error in a single run; false only warns
objective_metric: val/eer  # the final model's metric that a job returns to a Hydra sweeper

hydra:
  output_subdir: null
  callbacks:
    sweep:
      _target_: crossface.cli.task.SweepCallback
  job:
    chdir: false
  run:
    dir: runs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: runs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}-sweep
    subdir: ${hydra.job.num}
  help:
    app_name: crossface
    header: "Choose from a group with data=manifest, and change a key with trainer.max_epochs=20.\n"
    footer: "-m sweeps over values with commas between them. --hydra-help lists Hydra's own flags.\n"
