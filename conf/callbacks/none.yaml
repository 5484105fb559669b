# No callbacks beyond those that every run has.
