# PyTorch's SGD, with momentum.
_target_: torch.optim.SGD
momentum: 0.9  # SGD's momentum factor
