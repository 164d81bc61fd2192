"""Finds turns and lists of discussions, whichever process ran them.

Codex's store has the conversation, and our SQLite record has what the server saw. `store.py` joins
the two into a `Turn`, so read that first.
"""
