"""CSV tables as users save them: their separators, column names and numbers."""
