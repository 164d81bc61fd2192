"""Proofs of findings: a test and a fix that the model makes, and that the server runs itself.

A command and two diffs go in, and a status comes out. Runs decide it, and nothing that the model
says counts. Read `prover.py` first. `capture.py` has the model's two tools.
"""
