# The built-in stages, which `clustering`, `clusterer` and `matcher` configure.
name: default
