# @package _global_
# The OpenCV Zoo's SFace, under Apache-2.0. Its graph rescales the pixel values itself.
defaults:
  - recognizer
  - _self_

backbone:
  name: sface
  weights: hf://opencv/face_recognition_sface/face_recognition_sface_2021dec.onnx
  mean: 0.0
  std: 1.0
