"""Proofs of findings: a test that the server itself sees fail, and then pass with a fix.

A command and two diffs go in, and a status comes out. Nothing that the model says about a run
counts. Read `replay.py` first. `capture.py` has the tools with which the model offers a proof.
"""
