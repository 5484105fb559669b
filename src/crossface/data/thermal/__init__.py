"""Decoded pixels to intensities: palettes, polarity and contrast."""
