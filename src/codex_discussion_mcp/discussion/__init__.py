"""Opens a discussion, and runs it in the one task that owns it."""
