"""Turns and lists, from Codex's store and our own record."""
