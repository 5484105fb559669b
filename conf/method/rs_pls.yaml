# @package _global_
# Random subspaces with PLS, a baseline of Chen and Ross.
defaults:
  - override /mode: supervised

method: rs_pls

crop:
  alignment: default
