"""Our own use of git. A repository is not trusted: nothing that it configures may run.

Every call goes through `command.py`, so read that first. `state.py` reads a commit, the index or
the working tree as one `State`, and all that we write goes to a folder of our own (`store.py`).
"""
