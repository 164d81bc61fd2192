"""The SQLite file in which servers keep what they saw and decided. It knows rows, and no turns.

Read `queries.py` first. `database.py` owns the connections, and `migrations/` brings the files of
earlier releases into today's form.
"""
