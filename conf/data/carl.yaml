# The Carl database, as whole frames.
name: carl
root: null  # the directory that contains `01/` to `41/`
train_people: 0  # subjects numbered up to this value train, with all their images; Chen and Ross only test
gallery_session: 1  # session of the five visible images of each test subject
probe_session: 2  # session of the five thermal images
illumination: NA  # the light of gallery and probes: NA is natural, AR artificial and IR infrared
