# The backbone's map, a finer one, and one of an enlarged window on brows, eyes, nose and mouth.
fine_map: true  # whether to add the map of the stage before `backbone.stage`, which has twice the rows and columns
windows:  # squares within the crop, by name; each is enlarged to `crop.size`, and has its own copy of a backbone
  face:
    span: 0.54  # the side, as a fraction of the crop's; up to 0.75, the window counts as free of hair and outline
    center: 0.59  # the height of the window's center, from the top, as a fraction of the crop's side
    backbone: null  # a whole `backbone` section; null is the run's, one stage earlier
