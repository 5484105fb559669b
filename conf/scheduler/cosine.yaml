# PyTorch's CosineAnnealingLR.
_target_: torch.optim.lr_scheduler.CosineAnnealingLR
T_max: ${trainer.max_epochs}  # the number of intervals over which the learning rate falls to 0
interval: epoch  # whether the scheduler steps after each `epoch` or each `step`
