"""Records running turns, and finds any turn again, whichever process ran it.

Codex's own store has the conversation, and ours has what the server saw and decided. `finder.py`
joins the two into a `Turn`, so read that first.
"""
