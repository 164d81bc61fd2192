"""Owns the `codex app-server` processes. Knows nothing of turns."""
