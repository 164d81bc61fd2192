"""Turns a git change into the input of a review.

Read `snapshot.py` first, which fixes the two sides. `coverage.py` decides which files are sent,
`rules.py` takes the old side's AGENTS.md, and `input.py` puts the result together.
"""
