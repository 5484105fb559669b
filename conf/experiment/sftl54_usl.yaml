# @package _global_
# SF-TL54 without labels. The dataset is open, and is downloaded on first use.
defaults:
  - override /data: sftl54
  - override /mode: unsupervised
  - override /recipe: adaptive
  - override /logger: wandb
