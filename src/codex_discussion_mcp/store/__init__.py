"""Stores turns and finds them again, whichever process ran them.

Codex's own store has the conversation, and our SQLite file has what the server saw and decided.
`history.py` joins the two into a `Turn`, so read that first. Only `migrations/` knows what earlier
releases stored.
"""
