# ResNet-50 at stride 16.
defaults:
  - timm
  - _self_

name: resnet50.a1_in1k
stage: 3
