"""The gate: a relay that checks each command that Codex runs, and masks the secrets in its output.

This server starts `codex app-server`, which talks to the model, with no means to run a command.
Commands run in a second process, `codex exec-server`, called the executor. The app-server is told
that the executor is on a remote machine, at an address where the gate listens:

    codex app-server  <-- WebSocket -->  relay.py  <-- pipes -->  codex exec-server

`rules.py` decides which messages pass, and `output.py` masks a command's output. Neither does I/O.
`check.py` runs one trial command through all of this before a conversation relies on it.
"""
