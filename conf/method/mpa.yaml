# @package _global_
# The network of Nikhal et al. (2023).
method: mpa
