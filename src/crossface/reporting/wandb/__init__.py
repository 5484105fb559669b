"""W&B charts and the project dashboard."""
