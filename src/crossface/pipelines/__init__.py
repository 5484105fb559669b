"""One function for each job, from a config to a result."""
