# Stops training when the validation EER no longer falls.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/eer  # the validation metric to watch
  mode: min  # `min` if lower values are better, and else `max`
  patience: 3  # the number of validations without an improvement that stops training
  verbose: true  # whether to log each improvement
