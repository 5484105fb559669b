# @package _global_
# InsightFace's models, whose weights are for non-commercial research.
defaults:
  - recognizer
  - _self_

backbone:
  name: arcface
