"""Template heads, which map a network's embeddings to templates."""
