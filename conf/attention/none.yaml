# No attention module.
name: none
