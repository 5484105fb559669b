# @package _global_
# The adaptive recipe on ARL-VTF with its pose sequences, with labels.
defaults:
  - override /data: arl_vtf
  - override /mode: supervised
  - override /recipe: adaptive
  - override /logger: wandb

data:
  conditions: [baseline, expression, pose]
  clips: true
