# @package _global_
# The cascaded subspaces of Chen and Ross (2016).
defaults:
  - override /mode: supervised

method: cascade

crop:
  alignment: default
