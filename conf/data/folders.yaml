# Your own images or videos, whose paths give the spectrum and, optionally, the subject.
name: folders
root: .  # the directory that relative patterns start from
pattern: null  # a path pattern such as `{subject}/{spectrum}/*`; null reads `visible/` and `thermal/` without labels
visible: null  # instead of `pattern`, the directory or pattern of the visible images
thermal: null  # instead of `pattern`, the directory or pattern of the thermal images
nir: null  # instead of `pattern`, the directory or pattern of the near-infrared images
test_share: 0.3  # the target fraction of the subjects in the `test` split, if the paths have a subject and no split
val_share: 0.0  # the target fraction of the subjects in the `val` split, to whom the thresholds are fitted
seed: 0  # the seed of the split; independent of the run's seed
split_method: threshold  # `threshold` splits by each subject's own hash; `rank` meets the shares exactly, but adding subjects moves others
