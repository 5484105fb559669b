"""Loss functions, and the memory banks of identity centroids that they use."""
