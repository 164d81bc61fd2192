"""The server's own calls to git, as opposed to the git commands that the model runs.

A repository is not trusted, so no program that it configures may run. Every call goes through
`command.py`, which enforces this: read that module first. `state.py` reads a commit, the index or
the working tree as a `State`. New objects go to a private git folder (`store.py`), and never into
the user's repository.
"""
