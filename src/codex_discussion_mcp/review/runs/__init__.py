"""Runs a command on one state of the project, and interprets the command's output.

A state is the project's files at one moment, and a replay is the server's own run of a command on
a throw-away copy of a state. Proofs and the project's tests both make their replays through the
`Replayer` interface in `interface.py`, so read that first. `replayer.py` implements the interface
in a sandbox, and our own tests replace it with a scripted fake.
"""
