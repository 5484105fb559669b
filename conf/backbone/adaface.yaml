# @package _global_
# The AdaFace repository's models. Those of CVLface take `backbone.channel_order=rgb`.
defaults:
  - recognizer
  - _self_

backbone:
  name: adaface
  channel_order: bgr
