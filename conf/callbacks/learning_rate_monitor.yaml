# Logs the learning rate.
learning_rate_monitor:
  _target_: lightning.pytorch.callbacks.LearningRateMonitor
