"""One turn's state. No I/O."""
