"""Face tracks in videos, and the selection of their frames."""
