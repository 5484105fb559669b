# @package _global_
# Nikhal et al. (2023) on Tufts, without labels. A subject has five images in each spectrum, hence the lower density.
defaults:
  - override /data: tufts
  - override /mode: unsupervised
  - override /recipe: paper
  - override /logger: wandb

clustering:
  min_samples: 2
