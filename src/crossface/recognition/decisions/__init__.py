"""Accept and reject decisions at a stated false accept rate."""
