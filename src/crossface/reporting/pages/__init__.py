"""The `report.html` of a run, a sweep or a score file."""
