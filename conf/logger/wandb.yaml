# Weights & Biases, offline unless `wandb login` has been run.
kind: wandb  # the logger, as `logger=` sets it; the other keys apply to W&B only
project: crossface  # the W&B project
entity: null  # the W&B team or user; null uses the login's default entity
name: null  # the W&B run's name; null names a sweep's job after its swept overrides
group: null  # the W&B group; null puts the jobs of a sweep in one group
upload_report: false  # true uploads `report.html`, with any faces, subject names and image paths that it holds
