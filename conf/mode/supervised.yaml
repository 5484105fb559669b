# @package _global_
# Trains on the subjects.
mode: supervised
