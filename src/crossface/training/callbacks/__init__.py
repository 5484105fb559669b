"""Lightning callbacks with one job each."""
