"""Face tracks in videos."""
