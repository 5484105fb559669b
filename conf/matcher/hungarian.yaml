# The one-to-one assignment with the greatest total gain.
name: hungarian
