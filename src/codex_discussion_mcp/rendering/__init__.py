"""Results as text for people and for other programs: a terminal, Markdown, SARIF and GitHub.

Each module takes values from `api/results.py`, and does no I/O. A model's text is in all of them,
so each also makes sure that this text cannot steer what displays it.
"""
