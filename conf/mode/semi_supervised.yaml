# @package _global_
# Uses the subjects that are given, and clusters the other images.
mode: semi_supervised
