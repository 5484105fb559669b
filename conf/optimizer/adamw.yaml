# PyTorch's AdamW.
_target_: torch.optim.AdamW
