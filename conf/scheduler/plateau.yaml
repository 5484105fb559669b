# PyTorch's ReduceLROnPlateau.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
monitor: val/eer  # the validation metric to watch
mode: min  # `min` if lower values are better, and else `max`
factor: 0.3  # the factor on the learning rate at a plateau
patience: 1  # the number of validations without an improvement that are tolerated
