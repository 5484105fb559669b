# PyTorch's StepLR.
_target_: torch.optim.lr_scheduler.StepLR
step_size: 4  # the number of intervals between reductions
gamma: 0.1  # the factor on the learning rate at each reduction
interval: epoch  # whether the scheduler steps after each `epoch` or each `step`
