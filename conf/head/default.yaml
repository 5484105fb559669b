# The built-in head, which `template` and `model.template_size` configure.
name: default
