"""Shows results: as plain text, Markdown, SARIF and annotations, or on a terminal.

A result of `api` goes in, and text comes out. `console.py`, `listing.py`, `live.py` and `review.py`
are for a terminal. Only they import `rich`, which a piped command does not load.
"""
