"""Helpers for all packages: errors, JSON, paths, timeouts, and facts about systems and languages.

Nothing here knows of Codex's protocol. Only `values.py` imports a heavy library (pydantic),
so that the hooks, which an agent runs at each tool call, can use the rest and still start fast.
"""
