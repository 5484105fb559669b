"""The run directory: its files, lock, results and provenance."""
