"""Records running turns, and finds any turn again, whichever process ran it.

A turn is kept in two places. Codex's store has the conversation. The server's store, an SQLite
file, has what the server itself observed and decided. `finder.py` joins the two into a `Turn`, so
read that file first.
"""
