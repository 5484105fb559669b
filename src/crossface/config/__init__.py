"""The run config: its schema, Hydra composition and override checks."""
