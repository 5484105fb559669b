# @package _global_
# Nikhal et al. (2023). docs/method.md explains the choices that the paper leaves open, and the three departures:
# `clustering.centre`, `clustering.follow_radius` and `clustering.collapse_guard`.
defaults:
  - /regions: none
  - /clusterer: dbscan
  - /matcher: vote
  - /loss: softmax
  - _self_

recipe: paper

crop:
  size: 224
  width: null
  alignment: default
  margin: 0.12
  grey: false

selection:
  frames_per_group: null
  min_images: 0
  max_images: null
  lazy_crops: false

clustering:
  eps: 0.6
  min_samples: 4
  centre: true
  follow_radius: true
  attach: 0.0
  group_frames: false
  merge_identities: false
  join_views: false
  collapse_guard: 0.2

bank:
  temperature: 0.1
  momentum: 0.5
  centre: false
  frontalize: false
  enough: null

optimizer:
  name: rmsprop
  lr: 1.0e-4
  weight_decay: 0.0
  schedule: constant
  batch_size: 16
  images_per_identity: null
  freeze_batch_norm: true

augment:
  shift: 0.0
  scale: 0.0
  rotation: 0.0
  gamma: 0.6
  grey: 0.5
  occlusion: 0.0

model:
  template_size: null

template:
  mirror: false
  level: false
  centre: false
  whitening: 0.0
  cohort: false
  cca: false
  views: false
  view_penalty: 0.0
  occlusion: false

retain:
  network: 0.0
  template: 0.0

trainer:
  max_epochs: 8
