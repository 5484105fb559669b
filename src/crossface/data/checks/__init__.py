"""Checks over many of a dataset's images: duplicates, leaks and doubtful rows."""
