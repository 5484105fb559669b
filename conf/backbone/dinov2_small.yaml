# DINOv2-small's patch tokens after 8 of its 12 blocks: 8 x 8 at 112 px.
defaults:
  - timm
  - _self_

name: vit_small_patch14_dinov2.lvd142m
stage: 7
lr_scale: 0.04
