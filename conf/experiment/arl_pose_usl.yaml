# @package _global_
# The adaptive recipe on ARL-VTF with its pose sequences, without labels. Each sequence is a clip.
defaults:
  - override /data: arl_vtf
  - override /mode: unsupervised
  - override /recipe: adaptive
  - override /logger: wandb

data:
  conditions: [baseline, expression, pose]
  clips: true
