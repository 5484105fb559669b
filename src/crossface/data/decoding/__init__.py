"""Image and video files to pixel arrays, at their full bit depth."""
