# The ARL Visible-Thermal Face dataset.
name: arl_vtf
root: null  # the directory that contains `metadata.csv`, `images/` and `splits/`
fold: 0  # the k of `splits/dev/train<k>.txt` and `val<k>.txt`
hold_out_validation: false  # true makes the fold's validation subjects the `val` split; the paper trains on both lists
frames_per_person: null  # maximum training frames per subject and spectrum, evenly spaced; null keeps all
validation_frames: 12  # maximum validation frames per subject and spectrum
visible_camera: BAS_RGB2  # the `camera` value of the visible development images
thermal_camera: FLIR_USB  # the `camera` value of the thermal images
conditions: [baseline, expression]  # the conditions of the training images; the paper excludes pose, and `+experiment=arl_pose_usl` adds it
landmarks: {}  # the column of `metadata.csv` for each of `left_eye_x` to `right_mouth_y`; an empty mapping uses the box
pose_protocols: true  # also score the pose probes, which the paper leaves out; its ten protocols stay as they are
clips: false  # true makes the frames of one sequence from one camera a clip; the paper has no clips
