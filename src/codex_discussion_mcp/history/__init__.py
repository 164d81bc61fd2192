"""Finished turns and lists, from Codex's store."""
