"""Makes throw-away copies of a project, and runs commands on them in one of two sandboxes.

Read `copies.py` first: it turns a `State` of the repository into a copy. Copies have two uses:

- The model edits one under Codex's sandbox, and we take its edits as a diff (`workspace.py`).
- The server runs a command on one by itself, such as the project's tests. This is called a replay.
  Replays use our own sandbox on Linux (`bubblewrap.py`), and Codex's elsewhere (`codex.py`).

`opening.py` chooses and opens the sandbox for each use.
"""
