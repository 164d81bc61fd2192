"""The store: one SQLite file in which all our servers record each turn's status and results.

The conversation itself is kept by Codex. This package reads and writes rows, and does not import
the classes of the turns that the rows describe.

Read `queries.py` first. `database.py` owns the connections, and `migrations/` converts the files of
earlier releases to the current format.
"""
