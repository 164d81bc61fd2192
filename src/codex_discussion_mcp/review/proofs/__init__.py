"""Proves a review's findings by running them.

A proof is a command and two diffs, a test and a fix, all written by the model. The server runs the
command itself, and the finding is proven if the command fails with the test alone and passes with
the fix. The model's own claims do not count.

Read `prover.py` first. `capture.py` has the two tools with which the model submits a proof.
"""
