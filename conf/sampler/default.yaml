# The built-in sampler, which `optimizer.images_per_identity` configures.
name: default
