# @package _global_
# A face recognizer of your own. docs/backbones.md has the file formats.
defaults:
  - override /attention: none
  - override /regions: none

backbone:
  family: recognizer
  name: recognizer  # a label for reports
  weights: null  # an ONNX file or a PyTorch state dict: a path, or `hf://OWNER/REPOSITORY[@REVISION]/FILE`
  output: null  # the recognizer's layer to use; null is `embedding` with `freeze_visible=true`, and else `feature_map`
  channel_order: rgb  # the order of the input's channels
  mean: null  # subtracted from pixel values of 0 to 255, by channel; null is 127.5, or 0 for an ONNX graph that rescales
  std: null  # divides the result, by channel; null is 127.5, or 1 for an ONNX graph that rescales
  lr_scale: 0.2  # the factor on `optimizer.lr` for the recognizer's weights

crop:
  size: 112
  alignment: arcface
  margin: 0.0
  grey: false
