"""Throw-away copies of a project, and the two sandboxes in which commands run on them.

A state of the repository goes in, and a command's result or the model's edits come out. Read
`copies.py` first. The model works in a copy under Codex's sandbox (`workspace.py`, `codex.py`).
On Linux, the server's own replays run in `bubblewrap.py`. `opening.py` opens them.
"""
