# TensorBoard event files. Needs the `tensorboard` extra.
kind: tensorboard
