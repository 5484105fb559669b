"""Checks of a dataset's images: duplicates, spectra and unusable faces."""
