"""Turns a git change into the input of a review.

A change has two *sides*: the files before it (old) and after it (new). Read `snapshot.py` first,
which reads both sides once for the whole round. `coverage.py` decides which files are sent to
Codex, `rules.py` reads the project's AGENTS.md from the old side, and `input.py` puts the result
together.

In this package, a file's *name* is its path from the repository's root, and its *entry* is its mode
and object id as git lists them, such as "100644 e69de29...".
"""
