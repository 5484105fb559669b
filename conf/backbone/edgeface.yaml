# @package _global_
# Idiap's EdgeFace models.
defaults:
  - recognizer
  - _self_

backbone:
  name: edgeface
