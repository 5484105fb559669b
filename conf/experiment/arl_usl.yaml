# @package _global_
# Nikhal et al. (2023) on ARL-VTF, without labels.
defaults:
  - override /data: arl_vtf
  - override /mode: unsupervised
  - override /recipe: paper
  - override /logger: wandb

data:
  pose_protocols: false
