# Synthetic faces with simulated thermal images, rendered on first use.
name: demo
train_people: 45  # the number of training subjects
val_people: 40  # the number of validation subjects, to whom the thresholds are fitted
test_people: 40  # the number of test subjects
frames: 6  # frames per subject and spectrum; a held-out subject has one gallery image for every six probes
image_size: 128  # the side of each image, in pixels
seed: 0  # the seed of the faces; independent of the run's seed
max_yaw: 45  # in degrees; a `pose` frame turns by half of this or more, and 0 has no such frames
hair_change: 0.5  # the probability of another haircut or a hood at a later training visit; 0 also has no `hair` probes
