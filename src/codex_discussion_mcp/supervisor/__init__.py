"""Starts, watches and ends processes and temporary folders, so that none outlives the server.

This package knows nothing about discussions or their turns.

Read `pool.py` first, which lends out each `codex app-server` process as a `Child`. `program.py`
runs any other program to its end.
"""
