# The backbone's map of the whole crop, and no other.
fine_map: false
windows: {}
