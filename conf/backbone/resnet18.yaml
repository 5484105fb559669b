# ResNet-18 at stride 16.
defaults:
  - timm
  - _self_

name: resnet18.a1_in1k
stage: 3
