"""The on-disk cache of crops and other per-image records."""
