"""W&B and TensorBoard logging."""
