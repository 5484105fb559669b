"""Inference with a trained model: templates, scores, thresholds, galleries, and the model and ONNX files."""
