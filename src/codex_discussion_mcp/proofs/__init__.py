"""Proofs of findings, and the project's own tests: what the server itself has seen run.

A command and two diffs go in, and a status comes out. Runs decide it. Nothing that the model says
counts. For a proof, a guess from a name or from output only adds a caveat. Read `replay.py` first.
`runs.py` makes one run, `capture.py` has the model's tools, and `suite.py` runs the project's
tests, whose output `runners.py` reads.
"""
