"""CSV tables as users save them: their separators, text and numbers."""
