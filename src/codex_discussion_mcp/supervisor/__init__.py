"""Owns processes and temporary folders, so that none outlives the server. It knows no turns.

Read `pool.py` first, which lends out each `codex app-server` as a `Child`. `program.py` runs any
other program to its end.
"""
