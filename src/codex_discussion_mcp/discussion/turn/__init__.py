"""One turn's state, with no I/O: Codex's events go in, and a transcript and a status come out.

Read `state.py` first. Live and stored turns become the same `Turn`.
"""
