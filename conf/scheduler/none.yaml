# `optimizer.schedule` sets the learning rate.
