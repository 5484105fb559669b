# The default's maps, and a transformer's of the face.
defaults:
  - head_and_face
  - _self_

windows:
  dinov2:
    span: 0.6
    center: 0.58
    backbone:
      family: timm
      name: vit_small_patch14_dinov2.lvd142m
      stage: 3
      weights: pretrained
      lr_scale: 0.04
