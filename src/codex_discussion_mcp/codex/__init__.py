"""Codex's protocol. Its method names and its JSON appear nowhere else."""
