"""Runs a command on one state of the project, and reads what it printed.

Proofs and the project's tests both work through the `Replayer` interface in `interface.py`, so read
that first. `replayer.py` implements it in a sandbox, and tests script it.
"""
