# @package _global_
# The small, fast preset: one map and a short template, for faces that look at the camera and keep their hair.
defaults:
  - adaptive
  - override /regions: none
  - _self_

recipe: frontal

crop:
  alignment: default

clustering:
  join_views: false

bank:
  frontalize: false

optimizer:
  lr: 5.0e-4
  images_per_identity: 12

template:
  whitening: 3.0
  cca: false
  views: false
  view_penalty: 0.0
  occlusion: false

trainer:
  max_epochs: 10
