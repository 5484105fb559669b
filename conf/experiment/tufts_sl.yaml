# @package _global_
# Nikhal et al. (2023) on Tufts, with labels.
defaults:
  - override /data: tufts
  - override /mode: supervised
  - override /recipe: paper
  - override /logger: wandb
