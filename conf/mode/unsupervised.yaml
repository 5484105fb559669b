# @package _global_
# Trains on pseudo-labels. The training images' subjects serve only the diagnostics.
mode: unsupervised
