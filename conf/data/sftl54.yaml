# SF-TL54, an open dataset of thermal and visible faces.
name: sftl54
root: null  # `sftl.zip`, or the directory that it was extracted to; null downloads it
pose_protocols: true  # beside `all`, score frontal, tilted and turned probes against the frontal gallery images
clips: true  # true makes the nine images of one trial in one spectrum a clip
nose_label: nose_bridge  # the nose is this shape's last point, the tip; `nose_tip` takes the mean of the nostril line
