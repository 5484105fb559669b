# @package _global_
# Nikhal et al. (2023) on ARL-VTF, with labels.
defaults:
  - override /data: arl_vtf
  - override /mode: supervised
  - override /recipe: paper
  - override /logger: wandb

data:
  pose_protocols: false
