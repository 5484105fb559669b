"""The jobs that apply a trained model to image files."""
