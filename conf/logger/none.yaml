# No logger.
kind: none
