# Your own images or videos, listed in a CSV file.
name: manifest
root: null  # a directory that contains `manifest.csv`, or the file itself
