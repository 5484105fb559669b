# The Tufts Face Database.
name: tufts
root: null  # a directory with the `TD_IR_E` and `TD_RGB_E` sets, or `TD_IR_RGB_CROPPED`, at any depth
cropped: null  # true reads the owners' crops and false the whole frames; null selects the crops if they exist
train_on_pose: false  # include the training subjects' pose images; the paper excludes them
