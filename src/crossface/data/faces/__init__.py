"""Face detection, framing and alignment."""
