# @package _global_
# One fold of CASIA NIR-VIS 2.0, without labels. `-m "data.fold=range(1,11)"` runs all ten.
defaults:
  - override /data: casia_nir_vis
  - override /mode: unsupervised
  - override /recipe: adaptive
  - override /logger: wandb
