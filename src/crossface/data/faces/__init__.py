"""Face detection, framing and alignment, and the checks of one face."""
