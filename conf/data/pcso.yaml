# The PCSO dataset of Chen and Ross, from a manifest.
name: pcso
root: null  # a directory that contains `manifest.csv`, or the file itself
train_people: 667  # the number of training subjects, taken first in natural sort order; ignored if the manifest has val or test rows
