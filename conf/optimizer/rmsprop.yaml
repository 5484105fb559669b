# PyTorch's RMSprop.
_target_: torch.optim.RMSprop
