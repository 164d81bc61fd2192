"""The values that the server decides on and stores, and the rules for them. Nothing here does I/O.

Read `round.py` first: it goes from what a review's threads reported to a verdict. These classes
are stored as JSON, so a change to their fields needs a migration in `store/migrations/`.
"""
