# The built-in transforms, which `augment` configures.
name: default
