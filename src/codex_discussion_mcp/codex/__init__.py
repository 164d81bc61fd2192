"""Codex's protocol and files. Its method names and its JSON appear nowhere else.

Read `client.py` first, which has a typed method for each request. `isolation.py` has the settings
that keep a thread read-only.
"""
