# @package data
# How to read the images, whichever reader lists them.
detect: null  # true finds the face where there is no landmark or box; null does so in datasets of whole frames
detector: null  # the face detector, YuNet's ONNX file; null downloads it
palette: auto  # the false-color palette: `auto`, a name such as `iron`, hex color stops, an image of the color bar, or `luminance`
black_hot: null  # true if thermal images are darker where it is hotter; null infers one polarity for the camera from a sample of its faces, unless `palette` is a color bar or stops
check_faces: true  # false accepts crops that seem rotated, misframed or not a face; blank ones are still refused
