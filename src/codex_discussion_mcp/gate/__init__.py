"""The gate, through which all of Codex's commands run and all their output passes.

We start `codex app-server` without the means to run a command. It gets `codex exec-server`, the
executor, as a remote environment, and the connection between the two goes through this server:

    codex app-server  <-- WebSocket -->  relay.py  <-- pipes -->  codex exec-server

`rules.py` decides what passes and masks it, with no I/O. `check.py` sends one real command the
whole way before a thread relies on it.
"""
