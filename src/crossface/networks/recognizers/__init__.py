"""Face recognizers as backbones, from ONNX files and state dicts."""
