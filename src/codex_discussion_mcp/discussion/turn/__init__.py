"""The state of one turn, which is a message to Codex and all that follows from it.

This package does no I/O. It turns Codex's events into a transcript and a status. A running turn and
one that is read from storage are the same class, `Turn`, so read `state.py` first.
"""
