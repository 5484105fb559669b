# EfficientNet-B0 at stride 16, as in Nikhal et al.: 14 x 14 at 224 px.
defaults:
  - timm
  - _self_

name: efficientnet_b0.ra_in1k
stage: 3
