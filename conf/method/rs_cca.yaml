# @package _global_
# Random subspaces with CCA, a baseline of Chen and Ross.
defaults:
  - override /mode: supervised

method: rs_cca

crop:
  alignment: default
