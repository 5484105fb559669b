# @package _global_
# Carl without labels, on a split of our own. Chen and Ross only test on it: `evaluate weights=RUN data=carl`.
defaults:
  - override /data: carl
  - override /mode: unsupervised
  - override /recipe: adaptive
  - override /logger: wandb

data:
  train_people: 21
